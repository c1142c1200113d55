"""The stages in a real Spark session of the caller's own: on files, on its catalog and on data frames."""

import sys

import pandas as pd
import polars as pl
import pytest

import stablerisk
from stablerisk import InputError
from stablerisk.pipeline.engine_commands import java_environment
from stablerisk.pipeline.engines import Engines
from stablerisk.shared.hashing import uniform_hash
from tests.studies import make_study, read, write_files

MATCHED = {"cohort.design": {"kind": "case_control", "window_days": 180, "match_on": ["sex"]}}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    folder = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.sql.warehouse.dir": str(folder),
        "spark.sql.session.timeZone": "Asia/Tokyo",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (java_environment(folder) | {"SPARK_LOCAL_IP": "127.0.0.1"}).items():
            patch.setenv(name, value)
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
        yield session
        session.stop()


@pytest.fixture(scope="module")
def site(engines, tmp_path_factory):
    """Three files, and their cohort with no Spark."""
    folder = tmp_path_factory.mktemp("site")
    stablerisk.simulate(folder / "simulated", patients=2500, format="parquet")
    (folder / "claims").mkdir()
    frames = {}
    for table in ("demo", "enroll", "outpat"):
        frames[table] = pd.concat(map(pd.read_parquet, sorted((folder / "simulated").glob(f"{table}*"))))
        frames[table] = frames[table].filter(regex="ENROLID|SVCDATE|DT|DX[12]|DOBYR|SEX")
        frames[table].to_parquet(folder / f"claims/{table}.parquet", index=False)
    return folder, frames, cohort_of(make_study(folder / "claims", MATCHED), folder / "workspace")


def cohort_of(study, workspace):
    found = stablerisk.cohort(study, workspace)
    return read(found["cohort"]).sort_values("subject_id", ignore_index=True)


@pytest.fixture
def in_the_session(site, spark):
    with stablerisk.keep_engines(Engines()):
        yield


def test_the_split_hash_is_spark_s_own(spark):
    ids = ["1", "100000001", "00013D2EFD8E45D1", "é", "x" * 40]
    rows = spark.createDataFrame([(each,) for each in ids], "id string")
    theirs = rows.selectExpr("shiftrightunsigned(xxhash64('7:split', id), 11) / pow(2, 53)").collect()
    assert uniform_hash(7, "split", pl.Series(ids)).tolist() == [row[0] for row in theirs]


def test_a_catalog_gives_the_cohort_of_the_same_files_and_is_read_again_only_if_it_changes(
    site, spark, in_the_session, tmp_path
):
    folder, frames, expected = site
    spark.sql("CREATE DATABASE plan")
    for table in frames:
        rows = spark.read.parquet(str(folder / f"claims/{table}.parquet"))
        # Midnight in Tokyo is the day before in UTC.
        rows = rows.withColumn("SVCDATE", rows.SVCDATE.cast("timestamp")) if table == "outpat" else rows
        rows.write.saveAsTable(f"plan.{table}")
    spark.range(3).write.saveAsTable("plan.notes")
    study = make_study("", MATCHED | {"source": {"format": "marketscan", "catalog": "plan"}})
    pd.testing.assert_frame_equal(cohort_of(study, tmp_path), expected)
    assert list(stablerisk.cohort(study, tmp_path)["ran"]) == ["snapshot"]

    spark.sql("INSERT INTO plan.demo VALUES (7, 1950, 1)")
    files = stablerisk.ingest(study, tmp_path)["quality"]["files"]
    assert {file["table"] for file in files if file["read_now"]} == {"demographics"}


def test_spark_and_pandas_frames_give_the_cohort_of_the_same_files(site, spark, in_the_session, tmp_path):
    folder, frames, expected = site
    claims = spark.read.parquet(str(folder / "claims/outpat.parquet"))
    people = {
        "table": frames["demo"],
        "subject": "ENROLID",
        "sex": "SEX",
        "male": [1],
        "female": [2],
        "birth_year": "DOBYR",
    }
    events = {"table": claims, "subject": "ENROLID", "date": "SVCDATE", "code": ["DX1", "DX2"], "system": "icd"}
    source = {"format": "table", "subjects": people, "events": [events]}
    study = stablerisk.load_study({"source": source, "cohort": {"outcome": "heart_failure"}}, MATCHED)
    pd.testing.assert_frame_equal(cohort_of(study, tmp_path), expected)


def test_a_task_s_refusal_and_a_missing_table_reach_the_user_as_such(spark, in_the_session, tmp_path):
    write_files(
        tmp_path / "claims", {"outpat.csv": "ENROLID,SVCDATE,DX1,DX2\n1,2015-03-01,4019,\nENROLID,DX1,SVCDATE,DX2\n"}
    )
    with pytest.raises(InputError, match="^outpat.csv has a second header"):
        stablerisk.ingest(make_study(tmp_path / "claims"), tmp_path / "workspace")
    with pytest.raises(InputError, match="catalog cannot give"):
        stablerisk.ingest(make_study("", {"source": {"format": "omop", "catalog": "absent"}}), tmp_path / "workspace")
    events = {"table": f"delta.`{tmp_path}`", "subject": "id", "date": "day", "code": "code", "system": "icd"}
    with pytest.raises(InputError, match=f"lacks Delta Lake. Add its release for Spark {spark.version}"):
        stablerisk.ingest(make_study("", {"source": {"format": "table", "events": [events]}}), tmp_path / "workspace")
