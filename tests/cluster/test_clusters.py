"""The laptop's study on real clusters and S3, with an executor and a training worker killed on the way."""

import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import s3fs
from upath import UPath

import stablerisk
from stablerisk.serving.service import Overtaken, Service
from stablerisk.shared.storage.files import read_json, write_json
from stablerisk.shared.storage.workspace import Workspace
from tests.cluster import servers
from tests.studies import read, records

pytestmark = pytest.mark.cluster
ROOT = Path(__file__).parents[2]
WORKSPACE = "s3://bucket/workspace"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    folder, secret = tmp_path_factory.mktemp("cluster"), secrets.token_hex(12)
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        variables = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": secret, "AWS_REGION": "us-east-1"}
        variables |= {"AWS_ENDPOINT_URL": servers.start_s3(stack, folder, "tester", secret)}
        for name, value in (variables | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
            patch.setenv(name, value)
        storage = s3fs.S3FileSystem()
        storage.mkdir("bucket")
        yield folder, secret, storage


@pytest.fixture(scope="module")
def cluster(embedded, s3):
    (folder, secret, storage), token = s3, secrets.token_hex(16)
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token, "HOME": str(folder)}
        variables |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
        for name, value in (variables | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}).items():
            patch.setenv(name, value)
        # The executors have no credentials of their own, and must get the driver's.
        with pytest.MonkeyPatch.context() as without:
            without.delenv("AWS_SECRET_ACCESS_KEY")
            master, workers = servers.start_spark(stack, folder)
        ray_folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray")))
        address, head = servers.start_ray(stack, ray_folder)

        storage.put(f"{embedded.folder}/claims/", "bucket/claims/", recursive=True)
        study = embedded.study({"ray.workers": 2}, "s3://bucket/claims")
        (folder / "study.yaml").write_text(json.dumps(study.dump()))
        conf = {"spark.ui.enabled": "false"}
        conf |= {f"spark.{role}.extraJavaOptions": servers.QUICK_JAVA for role in ("driver", "executor")}
        yield SimpleNamespace(**locals())


def submit(cluster, name, *command, kill):
    """Runs a deploy script. `kill` finds a process of the test's own servers to kill meanwhile."""
    log, answer = cluster.folder / f"{name}.log", cluster.folder / f"{name}.out.log"
    command = [ROOT / "deploy" / name, *command, "--workspace", WORKSPACE, "--json"]
    with servers.server(command, log, answer=answer) as script:

        def said():
            return log.read_text()[-3000:] + answer.read_text()[-3000:]

        victim = servers.wait_for(lambda: script.status() == psutil.STATUS_ZOMBIE or kill())
        assert victim is not True, said()
        victim.kill()
        servers.wait_for(lambda: script.status() == psutil.STATUS_ZOMBIE)
    answers = [line for line in answer.read_text().splitlines() if line.startswith('{"') and '"events"' in line]
    assert answers, said()
    return json.loads(answers[0])


@pytest.fixture(scope="module")
def submitted(cluster, wheel):
    def busy_executor():
        said = "".join(path.read_text() for path in cluster.folder.glob("spark-submit.sh*.log"))
        started = re.search("storing|ingest: done", said)
        return started and next(iter(cluster.workers[0].children()), None)

    def training_worker():
        cluster.storage.invalidate_cache()
        saved = cluster.storage.glob("bucket/workspace/train/*/checkpoints/*/state.safetensors")
        for process in cluster.head.children(recursive=True) if saved else ():
            with suppress(psutil.Error):
                if "RayTrainWorker" in "".join(process.cmdline()):
                    return process
        return None

    options = ["--master", cluster.master, *(f"--conf={key}={value}" for key, value in cluster.conf.items())]
    cohort = submit(
        cluster, "spark-submit.sh", wheel, *options, "--", "cohort", cluster.folder / "study.yaml", kill=busy_executor
    )
    return cohort, submit(
        cluster, "ray-submit.sh", wheel, cluster.address, "train", cluster.folder / "study.yaml", kill=training_worker
    )


def test_the_submitted_jobs_give_the_embedded_run_s_results(embedded, submitted):
    cohort, trained = submitted
    assert (list(cohort["ran"]), list(trained["ran"])) == (["ingest", "cohort"], ["train"])
    embedded.assert_repeated_by(trained)


def test_one_command_drives_both_clusters_from_tables_that_the_embedded_engine_wrote(cluster, embedded, submitted):
    workspace, quick = embedded.folder / "workspace", {"train": {"backbone": "logistic", "method": "none"}}
    assert stablerisk.retrain(embedded.study(quick), "2016-03-01", workspace)["action"] == "promoted"
    conf = cluster.conf | {"spark.cores.max": "1"}
    places = {"spark": {"master": cluster.master, "conf": conf}, "ray.address": cluster.address}
    scored = stablerisk.score(embedded.study(quick | places), "2016-07-01", workspace)
    assert list(scored["ran"]) == ["cohort", "score"]
    eligible = embedded.frame(submitted[0]["cohort"]).query("prediction_date == prediction_date.max()")
    assert embedded.frame(scored["predictions"]).subject_id.tolist() == eligible.subject_id.tolist()


def test_a_cluster_s_catalog_is_a_source_and_delta_spark_reads_the_workspace_s_tables(cluster, embedded, tmp_path):
    ours = stablerisk.ingest(embedded.study(), embedded.folder / "workspace")
    jars = f"{Path(sys.modules['pyspark'].__file__).parent}/jars/*:{servers.CACHE}/jars/*"
    conf = cluster.conf | {
        "spark.cores.max": "1",
        "spark.driver.extraClassPath": jars,
        "spark.executor.extraClassPath": jars,
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.shuffle.partitions": "1",
        "spark.databricks.delta.snapshotPartitions": "1",
    }
    events = {"table": f"delta.`{ours['events']}`", "subject": "subject_id", "date": "date", "code": "code"}
    source = {"format": "table", "events": [events | {"system_column": "system"}]}
    theirs = stablerisk.ingest(
        embedded.study({"source": source, "spark": {"master": cluster.master, "conf": conf}}), tmp_path
    )
    columns = ["subject_id", "date", "system", "code"]
    assert records(read(theirs["events"]), columns) == records(read(ours["events"]), columns) != []


def test_on_s3_one_command_at_a_time_holds_the_workspace_and_one_promotion_stands(s3):
    workspace, order = Workspace("s3://bucket/contested"), []

    def hold(name):
        with workspace.locked():
            order.append(name)
            time.sleep(0.5)
            order.append(name)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(hold, "ab"))
    assert "".join(order) in ("aabb", "bbaa")
    for _ in range(2):
        ours, theirs = (Service(workspace, "study") for _ in range(2))
        ours.record(None, "promoted", "ours", "", "")
        with pytest.raises(Overtaken):
            theirs.record(None, "promoted", "theirs", "", "")


def test_on_s3_a_file_can_be_read_while_it_is_being_replaced(s3):
    path, seen = UPath("s3://bucket/progress.json"), set()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [write_json(path, [step] * (step % 7 + 1)) for step in range(100)])
        while not writing.done():
            seen.add(tuple(read_json(path) or ()))
        writing.result()
    assert len(seen) > 5 and all(len(steps) == steps[0] % 7 + 1 for steps in seen if steps)


def test_the_ray_head_wants_its_token_and_no_log_holds_a_credential(cluster, submitted):
    wrong = os.environ | {"RAY_AUTH_TOKEN": "0" * 32}
    refused = subprocess.run(["ray", "job", "list", "--address", cluster.address], env=wrong, capture_output=True)
    assert refused.returncode != 0 and b"uthentication" in refused.stdout + refused.stderr
    logs = [*cluster.folder.rglob("*.log"), *cluster.folder.rglob("stderr"), *cluster.ray_folder.rglob("*.log")]
    assert len(logs) > 10
    assert not [
        log for log in logs for secret in (cluster.secret, cluster.token) if secret.encode() in log.read_bytes()
    ]
