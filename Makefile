PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Without a Java 17 or later, one is installed as a Python package.
JAVA := $(shell java -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' || echo ,java)
export UV_COMPILE_BYTECODE ?= 1

.PHONY: setup demo test test-most test-longest test-cluster test-versions test-image benchmark lint

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt \
		--editable '.[all,dev,s3,mlflow$(JAVA)]'
	touch $@

demo: setup
	$(BIN)/python examples/demo.py

# The tests' models are tiny, and PyTorch's threads would only fight Spark for the cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest
# It starts no engine, so with --jobs it can run beside the others.
LONGEST := tests/commands/test_served_risk.py::test_every_situation_at_once
test: test-most test-longest
test-most: setup
	$(PYTEST) --deselect $(LONGEST)
test-longest: setup
	$(PYTEST) -p no:cacheprovider $(LONGEST)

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

# In namespaces of their own, the tests have no way out, and can make networks and mount disks.
APART := OMP_NUM_THREADS=1 unshare --map-root-user --net --mount sh -c 'ip link set lo up && exec "$$@"' sh
test-cluster: setup .cache/jars .cache/seaweedfs .cache/schemas
	$(APART) $(BIN)/pytest -m cluster -p no:cacheprovider

# The ends of the ranges in stablerisk/shared/engine_versions.py. constraints.txt has the newest Ray.
.cache/oldest: RELEASES := pyspark==3.5.0 ray==2.52.0
.cache/newest: RELEASES := pyspark==4.3.0 $(shell grep ^ray== constraints.txt)
.cache/oldest .cache/newest: pyproject.toml constraints.txt | setup
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $@
	grep -Ev '^(pyspark|py4j|ray)==' constraints.txt > $@/constraints.txt
	$(BIN)/uv pip install --quiet --python $@ --constraint $@/constraints.txt $(RELEASES) --editable '.[all,dev,s3]'

ON_EACH_RELEASE := -m '' -p no:cacheprovider tests/commands/test_spark.py tests/cluster/test_clusters.py
test-versions: .cache/oldest .cache/newest .cache/seaweedfs
	$(APART) .cache/oldest/bin/pytest $(ON_EACH_RELEASE)
	$(APART) .cache/newest/bin/pytest $(ON_EACH_RELEASE)

.cache/image:
	debootstrap --variant=minbase bookworm $@

# As root, since the image has users of its own.
test-image: setup .cache/image
	$(BIN)/python -m tests.cluster.clean_root .cache/image
	unshare --net sh -c 'ip link set lo up && exec $(BIN)/pytest -m image tests/cluster/test_image.py'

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
