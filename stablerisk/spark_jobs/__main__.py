"""The entry point of every Spark stage, embedded or under spark-submit."""

from stablerisk.shared.jobs import serve
from stablerisk.spark_jobs.stages import run_stage

serve(run_stage)
