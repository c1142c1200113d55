"""The Spark session: embedded on loopback, or the one that spark-submit set up."""

import os
import sys
import tempfile

from pyspark.sql import SparkSession

from stablerisk.shared.study.model import Spark

# What the results rely on, in every mode.
_ALWAYS = {
    "spark.sql.session.timeZone": "UTC",
    # ANSI mode quotes a bad cell in its error. Without it a bad cell is null, and the readers reject its row.
    "spark.sql.ansi.enabled": "false",
    # With pruning, a row with too few or too many fields passes unnoticed.
    "spark.sql.csv.parser.columnPruning.enabled": "false",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.icu.caseMappings.enabled": "false",
    # So many of the longest lines still fit one Arrow array.
    "spark.sql.execution.arrow.maxRecordsPerBatch": "2000",
    "spark.sql.optimizer.dynamicPartitionPruning.enabled": "false",
    "spark.sql.maxConcurrentOutputFileWriters": "16",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
}
# A cluster's JIT will not compile a longer method, and a wide claims table would generate one.
_SUBMITTED = {"spark.sql.codegen.hugeMethodLimit": "8000"}
# At its usual thresholds, the optimising compiler keeps a core busy with Spark's planner while the row loops wait.
JAVA_OPTIONS = (
    "-XX:+UseParallelGC -XX:-UsePerfData -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote "
    "-XX:Tier4InvocationThreshold=100000 -XX:Tier4MinInvocationThreshold=12000 -XX:Tier4CompileThreshold=300000 "
    "-XX:Tier4BackEdgeThreshold=200000 -XX:InitialRAMPercentage=6 -XX:-DontCompileHugeMethods"
)


def _embedded(settings: Spark) -> dict[str, str]:
    cores = os.cpu_count() or 1
    return {
        "spark.master": "local[*]",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.memory": settings.memory,
        "spark.driver.defaultJavaOptions": f"{JAVA_OPTIONS} -Djava.io.tmpdir={tempfile.gettempdir()}",
        "spark.sql.codegen.hugeMethodLimit": "20000",
        # A file in the user's folder must not stand in for a module.
        "spark.executorEnv.PYTHONSAFEPATH": "1",
        "spark.sql.shuffle.partitions": str(8 * cores),
        "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "true",
        # Past its default of 128 subjects, a task would sort all of its events before collecting them.
        "spark.sql.objectHashAggregate.sortBased.fallbackThreshold": "150000",
        "spark.sql.files.maxPartitionBytes": "32m",
        "spark.hadoop.parquet.size.statistics.enabled": "false",
        "spark.sql.warehouse.dir": tempfile.gettempdir(),
        "spark.sql.codegen.cache.maxEntries": "1000",
        "spark.sql.codegen.useIdInClassName": "false",
        # Hadoop's checksummed local files start a `chmod` process each.
        "spark.hadoop.fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
        "spark.hadoop.fs.permissions.umask-mode": "077",
        "spark.hadoop.mapreduce.fileoutputcommitter.marksuccessfuljobs": "false",
    }


def _s3() -> dict[str, str]:
    """S3A takes its credentials from the environment itself, so none passes through Spark's settings or logs."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL")
    custom = (
        {"spark.hadoop.fs.s3a.endpoint": endpoint, "spark.hadoop.fs.s3a.path.style.access": "true"} if endpoint else {}
    )
    return {"spark.hadoop.fs.s3.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem", **custom}


def session_for(settings: Spark) -> SparkSession:
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if not submitted:
        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost")
    conf = _s3() | (_SUBMITTED if submitted else _embedded(settings)) | settings.conf | _ALWAYS
    active = SparkSession.getActiveSession()
    if active is None:
        return SparkSession.builder.appName("stablerisk").config(map=dict(conf)).getOrCreate()
    for key, value in conf.items():
        if active.conf.isModifiable(key):
            active.conf.set(key, value)
    return active
