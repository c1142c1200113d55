"""The table of Spark stages."""

import os

from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Job, Summary
from stablerisk.spark_jobs import cohort, crosswalk, drift, ingest, meds_export, outcome_rates, tensors
from stablerisk.spark_jobs.session import session_for

STAGES = {
    "ingest": ingest.run,
    "tensors": tensors.run,
    "cohort": cohort.run,
    "drift": drift.run,
    "rates": outcome_rates.run,
    "crosswalk": crosswalk.run,
    "export": meds_export.run,
}
_NO_PYTHON = ('Cannot run program "', "No module named", "PYTHON_VERSION_MISMATCH")


def run_stage(job: Job) -> Summary:
    job.progress("starting Spark")
    spark = session_for(job.study.spark)
    try:
        return STAGES[job.stage](spark, job)
    except Exception as error:
        if "PYSPARK_GATEWAY_PORT" in os.environ and any(sign in str(error) for sign in _NO_PYTHON):
            raise InputError(
                "Spark's executors need this version of Python with stablerisk's dependencies. Name it in "
                "PYSPARK_PYTHON, or in spark.pyspark.python under spark.conf."
            ) from None
        if "S3AFileSystem not found" not in str(error):
            raise
        hadoop = spark._jvm.org.apache.hadoop.util.VersionInfo.getVersion()  # type: ignore[union-attr]
        setting = f"spark.jars.packages: org.apache.hadoop:hadoop-aws:{hadoop}"
        raise InputError(f"Spark needs a library to reach S3. Add `{setting}` under spark.conf.") from None
    finally:
        spark.catalog.clearCache()
