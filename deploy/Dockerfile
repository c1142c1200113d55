# One image for the Spark driver and executors, the Ray head and workers, and the scheduled retraining.
#   docker build -f deploy/Dockerfile -t stablerisk:0.3.0 .
FROM spark:4.2.0-java17
USER root
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 python3-pip wget \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md /src/
COPY stablerisk /src/stablerisk
ENV UV_PYTHON_INSTALL_DIR=/opt/python PATH=/opt/venv/bin:$PATH PYSPARK_PYTHON=/opt/venv/bin/python
RUN pip3 install uv && uv venv --python 3.11 /opt/venv \
    && uv pip install --no-cache --compile-bytecode --python /opt/venv --constraint /src/constraints.txt '/src[all,s3]'
COPY deploy/entry.py /opt/stablerisk/entry.py
ENV HOME=/tmp
USER spark
