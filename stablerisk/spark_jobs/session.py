"""The Spark context: embedded on loopback, the one that spark-submit set up, or the calling program's own."""

import os
import sys
import tempfile
from pathlib import Path

from pyspark import SparkConf, SparkContext

from stablerisk.shared.packaging import packaged_code
from stablerisk.shared.study.model import Spark

# Java only moves bytes here, so it gets the quickest start and the smallest heap.
_JAVA_OPTIONS = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms256m -XX:-UsePerfData "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
# Spark gives each core a task, so a task's libraries keep to one thread.
_ONE_THREAD = dict.fromkeys(("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# Each task needs about the memory of the last. Handing it back in between costs page faults.
_KEEP_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MIMALLOC_PURGE_DELAY": "10000",
    "_RJEM_MALLOC_CONF": "dirty_decay_ms:10000,oversize_threshold:0",
}


def _embedded(settings: Spark) -> dict[str, str]:
    return {
        "spark.master": "local[*]",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.memory": settings.memory,
        "spark.driver.defaultJavaOptions": f"{_JAVA_OPTIONS} -Djava.io.tmpdir={tempfile.gettempdir()}",
        # A file in the user's folder must not stand in for a module.
        "spark.executorEnv.PYTHONSAFEPATH": "1",
        "spark.sql.warehouse.dir": tempfile.gettempdir(),
        # Parcels are compressed already.
        "spark.shuffle.compress": "false",
        # One file for each task, where the default opens one for each bucket too.
        "spark.shuffle.sort.bypassMergeThreshold": "1",
    }


def _start(settings: Spark) -> SparkContext:
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    conf = dict(settings.conf)
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost")
        conf = _embedded(settings) | conf
    else:
        # Only a SparkConf that is made once Java runs holds what spark-submit was given.
        SparkContext._ensure_initialized()
    whole = SparkConf().setAll(list(conf.items()))
    return SparkContext(appName="stablerisk", conf=whole, environment=_ONE_THREAD | _KEEP_MEMORY)


def context_for(settings: Spark) -> SparkContext:
    context = SparkContext._active_spark_context or _start(settings)
    has_code = any("stablerisk" in name for name in context._python_includes or ())
    if not has_code and not str(context.master).startswith("local"):
        context.addPyFile(packaged_code(Path(tempfile.mkdtemp())))
    return context
