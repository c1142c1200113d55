# One image for the Spark driver and executors, the Ray head and workers, and the scheduled retraining.
#   docker build -f deploy/Dockerfile -t stablerisk:0.3.0 .
FROM debian:bookworm-slim
# KubeRay's probes call wget, Spark's scripts call ps, and LightGBM needs OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates libgomp1 openjdk-17-jre-headless procps python3-venv tini wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 185 --create-home stablerisk
ENV PATH=/opt/venv/bin:$PATH PYSPARK_PYTHON=/opt/venv/bin/python SPARK_HOME=/opt/venv/lib/python3.11/site-packages/pyspark
COPY pyproject.toml constraints.txt README.md /src/
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --constraint /src/constraints.txt uv \
    && uv pip install --no-cache --compile-bytecode --python /opt/venv --constraint /src/constraints.txt \
        --requirement /src/pyproject.toml --extra all --extra s3
COPY stablerisk /src/stablerisk
RUN uv pip install --no-cache --compile-bytecode --python /opt/venv --constraint /src/constraints.txt '/src[all,s3]'
COPY deploy/entry.py deploy/start.sh /opt/stablerisk/
# KubeRay runs its commands in a login shell, which would reset PATH.
RUN echo 'export PATH=/opt/venv/bin:$PATH' > /etc/profile.d/venv.sh
WORKDIR /home/stablerisk
USER 185
RUN mkdir -p .local/state/stablerisk
ENTRYPOINT ["tini", "-g", "--", "/opt/stablerisk/start.sh"]
