"""The laptop's study on real clusters and S3, with an executor and a training worker killed on the way."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
import s3fs
from upath import UPath

import stablerisk
from stablerisk.shared import tables
from tests.cluster import servers
from tests.studies import make_study

pytestmark = pytest.mark.cluster
ROOT = Path(__file__).parents[2]
WORKSPACE = "s3://bucket/workspace"
STUDY = {
    "cohort.design": {"kind": "landmark", "dates": ["2014-01-01", "2015-12-01", "2016-07-01"], "horizon_days": 365},
    "shift": {"date": "2015-10-01"},
    "train": {"backbone": "gru", "method": "reweight", "hidden": 16, "baselines": False, "patience": 10, "epochs": 10},
    "ray.workers": 2,
}


@pytest.fixture(scope="module")
def cluster(engines, tmp_path_factory):
    folder, secret, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex(12), secrets.token_hex(16)
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        variables = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": secret, "AWS_REGION": "us-east-1"}
        variables |= {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": servers.start_s3(stack, folder, "tester", secret),
        }
        variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token, "HOME": str(folder)}
        variables |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
        for name, value in (variables | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}).items():
            patch.setenv(name, value)
        master, workers = servers.start_spark(stack, folder)
        ray_folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray")))
        address, head = servers.start_ray(stack, ray_folder)

        stablerisk.simulate(folder / "simulated", patients=5000, shifts=["population"], format="parquet")
        storage = s3fs.S3FileSystem()
        storage.mkdir("bucket")
        for table in ("demo", "enroll", "outpat"):
            rows = pd.concat(map(pd.read_parquet, sorted((folder / "simulated").glob(f"{table}*"))))
            storage.pipe(f"bucket/claims/{table}.csv", rows.to_csv(index=False).encode())
        study = make_study("s3://bucket/claims", STUDY)
        (folder / "study.yaml").write_text(json.dumps(study.dump()))
        jars = f"{Path(sys.modules['pyspark'].__file__).parent}/jars/*:{servers.CACHE}/jars/*"
        conf = {"spark.jars.packages": "", "spark.driver.extraClassPath": jars, "spark.executor.extraClassPath": jars}
        conf |= {
            "spark.ui.enabled": "false",
            "spark.sql.shuffle.partitions": "2",
            "spark.databricks.delta.snapshotPartitions": "1",
        }
        # Short jobs spend most of their time in the optimising compiler.
        conf |= {f"spark.{role}.extraJavaOptions": "-XX:TieredStopAtLevel=1" for role in ("driver", "executor")}
        storage.get("bucket/claims/", str(folder / "claims"), recursive=True)
        yield SimpleNamespace(**locals())


def submit(cluster, name, *command, kill=None):
    """Runs a deploy script. `kill` finds a process of the test's own servers to kill meanwhile."""
    log = cluster.folder / f"{name}.log"
    with servers.server([ROOT / "deploy" / name, *command, "--workspace", WORKSPACE, "--json"], log) as script:
        servers.wait_for(lambda: script.status() == psutil.STATUS_ZOMBIE or kill(), 300)
        assert script.status() != psutil.STATUS_ZOMBIE, log.read_text()[-5000:]
        kill().kill()
        servers.wait_for(lambda: script.status() == psutil.STATUS_ZOMBIE, 600)
    answers = [line for line in log.read_text().splitlines() if line.startswith('{"events"')]
    assert answers, log.read_text()[-5000:]
    return json.loads(answers[0])


def frame(table):
    return tables.read_frame(UPath(table)).sort_values(["subject_id", "prediction_date"], ignore_index=True)


@pytest.fixture(scope="module")
def submitted(cluster, wheel):
    def busy_executor():
        started = "storing events" in (cluster.folder / "spark-submit.sh.log").read_text()
        return started and next(iter(cluster.workers[0].children()), None)

    def training_worker():
        cluster.storage.invalidate_cache()
        saved = cluster.storage.glob("bucket/workspace/train/*/checkpoints/*/state.safetensors")
        return saved and next(
            (each for each in cluster.head.children(recursive=True) if "RayTrainWorker" in "".join(each.cmdline())),
            None,
        )

    options = ["--master", cluster.master, *(f"--conf={key}={value}" for key, value in cluster.conf.items())]
    cohort = submit(
        cluster, "spark-submit.sh", wheel, *options, "--", "cohort", cluster.folder / "study.yaml", kill=busy_executor
    )
    return cohort, submit(
        cluster, "ray-submit.sh", wheel, cluster.address, "train", cluster.folder / "study.yaml", kill=training_worker
    )


def test_the_submitted_jobs_give_the_embedded_run_s_results(cluster, submitted, on_ray):
    embedded = stablerisk.train(make_study(cluster.folder / "claims", STUDY), cluster.folder / "workspace")
    cohort, trained = submitted
    assert (list(cohort["ran"]), list(trained["ran"])) == (["ingest", "tensors", "cohort"], ["train"])
    assert "Delta-Lake" in tables.open_table(UPath(cohort["events"])).history()[0]["engineInfo"]
    pd.testing.assert_frame_equal(frame(cohort["cohort"]), frame(embedded["cohort"]))
    pd.testing.assert_series_equal(
        frame(trained["predictions"]).probability, frame(embedded["predictions"]).probability, atol=1e-3
    )


def test_one_command_drives_both_clusters_from_tables_that_the_embedded_engine_wrote(cluster, submitted):
    local, workspace = make_study(cluster.folder / "claims", STUDY), cluster.folder / "workspace"
    stablerisk.retrain(local, "2016-03-01", workspace)
    places = {"spark": {"master": cluster.master, "conf": cluster.conf}, "ray.address": cluster.address}
    scored = stablerisk.score(make_study(cluster.folder / "claims", STUDY | places), "2016-07-01", workspace)
    assert list(scored["ran"]) == ["cohort", "score"]
    eligible = frame(submitted[0]["cohort"]).query("prediction_date == prediction_date.max()")
    assert frame(scored["predictions"]).subject_id.tolist() == eligible.subject_id.tolist()


def test_the_ray_head_wants_its_token_and_no_log_holds_a_credential(cluster, submitted):
    wrong = os.environ | {"RAY_AUTH_TOKEN": "0" * 32}
    refused = subprocess.run(["ray", "job", "list", "--address", cluster.address], env=wrong, capture_output=True)
    assert refused.returncode != 0 and b"uthentication" in refused.stdout + refused.stderr
    logs = [*cluster.folder.rglob("*.log"), *cluster.folder.rglob("stderr"), *cluster.ray_folder.rglob("*.log")]
    assert len(logs) > 10
    assert not [
        log for log in logs for secret in (cluster.secret, cluster.token) if secret.encode() in log.read_bytes()
    ]
