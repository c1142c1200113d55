"""The entry point of every Spark stage, embedded or under spark-submit."""

import os

from stablerisk.shared.jobs import SPARK_VARIABLE, serve
from stablerisk.shared.study.model import Spark
from stablerisk.spark_jobs.dispatch import HANDLERS
from stablerisk.spark_jobs.session import context_for


def warm_up() -> None:
    context_for(Spark.model_validate_json(os.environ[SPARK_VARIABLE]))


serve(HANDLERS, warm_up)
