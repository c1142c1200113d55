PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Without a Java 17 or later, one is installed as a Python package.
JAVA := $(shell java -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' || echo ,java)
export UV_COMPILE_BYTECODE ?= 1

.PHONY: setup demo test test-cluster benchmark lint

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt \
		--editable '.[all,dev,s3,mlflow$(JAVA)]'
	touch $@

demo: setup
	$(BIN)/stablerisk simulate demo/claims --patients 60000 --shift population --format parquet
	$(BIN)/stablerisk run examples/demo.yaml --workspace demo/workspace

# The tests' models are tiny, and PyTorch's threads would only fight Spark for the cores.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest

.cache/jars: tests/cluster/pom.xml
	mvn --quiet --batch-mode --file $< dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory=$(CURDIR)/$@
	touch $@

.cache/seaweedfs:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge seaweedfs

# The operators publish their resource definitions inside their Go modules.
definition = cat "$$(go mod download -json $(1) | sed -n 's/.*"Dir": "\(.*\)",/\1/p')"/config/crd/bases/*_$(2) > $@.new/$(2)
.cache/schemas:
	mkdir -p $@.new
	$(call definition,github.com/ray-project/kuberay/ray-operator@v1.5.1,rayjobs.yaml)
	$(call definition,github.com/kubeflow/spark-operator/v2@v2.5.2,sparkapplications.yaml)
	mv $@.new $@

# In namespaces of their own, the servers have no network but loopback, and a test can mount a small disk.
test-cluster: setup .cache/jars .cache/seaweedfs .cache/schemas
	OMP_NUM_THREADS=1 unshare --map-root-user --net --mount \
		sh -c 'ip link set lo up && exec $(BIN)/pytest -m cluster -p no:cacheprovider'

.cache/pyhealth: | setup
	$(BIN)/uv venv --quiet --python 3.12 $@
	$(BIN)/uv pip install --quiet --python $@ pyhealth==2.1.0

.cache/meds-tab: | setup
	$(BIN)/uv venv --quiet --python 3.12 $@
	$(BIN)/uv pip install --quiet --python $@ meds-tab==0.2.0

benchmark: setup .cache/pyhealth
	$(BIN)/python -m benchmarks.speed

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
