"""The table of Spark stages."""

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


def run_stage(job: Job) -> Summary:
    job.progress("starting Spark")
    spark = session_for(job.study.spark)
    try:
        return STAGES[job.stage](spark, job)
    finally:
        spark.catalog.clearCache()
