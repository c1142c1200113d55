"""Delta Lake's own jars, in a Spark that `spark.master` submits to."""

import pytest

import stablerisk
from tests.cluster import servers
from tests.studies import read, records

pytestmark = pytest.mark.cluster


def test_a_catalog_s_delta_table_is_a_source_and_delta_spark_reads_the_workspace_s(embedded, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("SPARK_LOCAL_HOSTNAME", "localhost")
    monkeypatch.setenv("SPARK_HOME", str(servers.SPARK_HOME))
    ours = stablerisk.ingest(embedded.study(), embedded.folder / "workspace")
    conf = {
        "spark.ui.enabled": "false",
        "spark.driver.extraJavaOptions": servers.QUICK_JAVA,
        "spark.driver.extraClassPath": f"{servers.SPARK_HOME}/jars/*:{servers.CACHE}/jars/*",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.shuffle.partitions": "1",
        "spark.databricks.delta.snapshotPartitions": "1",
    }
    events = {"table": f"delta.`{ours['events']}`", "subject": "subject_id", "date": "date", "code": "code"}
    source = {"format": "table", "events": [events | {"system_column": "system"}]}
    study = embedded.study({"source": source, "spark": {"master": "local[1]", "conf": conf}})
    theirs = stablerisk.ingest(study, tmp_path)
    columns = ["subject_id", "date", "system", "code"]
    assert records(read(theirs["events"]), columns) == records(read(ours["events"]), columns) != []
