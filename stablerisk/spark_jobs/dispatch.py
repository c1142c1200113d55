"""The table of Spark's stages. Each is imported when it is first asked for, while Java starts."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

from stablerisk.shared import engine_versions
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Handlers, Job
from stablerisk.shared.stages.base import Result
from stablerisk.shared.stages.cohort import CohortRequest
from stablerisk.shared.stages.drift import CrosswalkRequest, DriftRequest
from stablerisk.shared.stages.export import ExportRequest
from stablerisk.shared.stages.ingest import IngestRequest, SnapshotRequest
from stablerisk.shared.stages.monitoring import VolumeRequest
from stablerisk.shared.stages.own_numbers import NumbersRequest
from stablerisk.shared.stages.scores import ScoresRequest
from stablerisk.spark_jobs.cluster import Cluster

_NO_PYTHON = ('Cannot run program "', "No module named", "PYTHON_VERSION_MISMATCH")


def _on_spark(job: Job[Any]) -> Cluster:
    from stablerisk.spark_jobs.session import context_for

    job.progress("starting Spark")
    context = context_for(job.spark)
    engine_versions.SPARK.require(context.version)
    places = (str(job.workspace), str(job.out), job.request.model_dump_json())
    return Cluster(context, on_s3=any("s3://" in each for each in places))


def handlers(cluster_for: Callable[[Job[Any]], Cluster]) -> Handlers:
    def handler(module: str) -> Callable[[Job[Any]], Result]:
        def run(job: Job[Any]) -> Result:
            try:
                result: Result = import_module(f"stablerisk.spark_jobs.{module}").run(cluster_for(job), job)
            except Exception as error:
                if "PYSPARK_GATEWAY_PORT" in os.environ and any(sign in str(error) for sign in _NO_PYTHON):
                    raise InputError(
                        "Spark's executors need this version of Python with stablerisk's dependencies. Name it in "
                        "PYSPARK_PYTHON, or in spark.pyspark.python under spark.conf."
                    ) from None
                raise
            return result

        return run

    return {
        SnapshotRequest: handler("ingest.catalog"),
        IngestRequest: handler("ingest.job"),
        CohortRequest: handler("cohort.job"),
        ScoresRequest: handler("scores"),
        NumbersRequest: handler("own_numbers"),
        DriftRequest: handler("drift.job"),
        CrosswalkRequest: handler("drift.crosswalk"),
        VolumeRequest: handler("drift.volume"),
        ExportRequest: handler("meds_export"),
    }


HANDLERS = handlers(_on_spark)
