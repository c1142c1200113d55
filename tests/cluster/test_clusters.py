"""Studies on a Spark and a Ray cluster whose machines share only S3. Each cluster loses a machine on the way."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import stablerisk
from tests.cluster import servers
from tests.cluster.machines import GATEWAY, PROJECT, unroutable_attempts
from tests.cluster.processes import is_gone, server, wait_for

pytestmark = pytest.mark.cluster
SOURCE = "s3://bucket/claims"
WORKSPACE = "s3://bucket/workspace"
AS_OF = "2016-08-01"
# With one batch of all the rows and no dropout, any number of workers takes the same steps.
IN_SERVICE = {
    "cohort.design": {"kind": "landmark", "dates": ["2014-01-01"], "every_months": 6, "horizon_days": 180},
    "train": {"backbone": "own_models:Summed", "method": "crosswalk", "baselines": False, "hidden": 8}
    | {"batch_size": 50_000, "dropout": 0, "epochs": 8, "learning_rate": 0.03},
}


@pytest.fixture(scope="module")
def cluster(embedded, network, s3):
    token = secrets.token_hex(16)
    plugins = network.folder / "plugins"
    plugins.mkdir()
    shutil.copy(PROJECT / "tests/ray_training/own_models.py", plugins)
    s3.storage.put(f"{embedded.folder}/claims/", "bucket/claims/", recursive=True)
    with pytest.MonkeyPatch.context() as patch, ExitStack() as running:
        variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token, "HOME": str(network.folder)}
        variables |= {"SPARK_LOCAL_IP": GATEWAY, "SPARK_LOCAL_HOSTNAME": GATEWAY}
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        patch.setenv("PYTHONPATH", str(plugins), prepend=os.pathsep)
        patch.syspath_prepend(plugins)
        running.callback(network.switch_off)
        executors = servers.start_spark(network, running)
        head = servers.start_ray_node(network, s3.variables)
        node = servers.start_ray_node(network, s3.variables, head)
        conf = {"spark.ui.enabled": "false", "spark.sql.warehouse.dir": str(network.folder)}
        conf |= {f"spark.{role}.extraJavaOptions": servers.QUICK_JAVA for role in ("driver", "executor")}
        ray = {"address": f"http://{head.address}:8265", "workers": 2}
        yield SimpleNamespace(executors=executors, head=head, node=node, conf=conf, ray=ray, token=token)


def submit(folder, study, script, before, command, until, then):
    """Runs a deploy script, and `then` once `until` holds for what the script has said."""
    file = folder / "study.yaml"
    file.write_text(json.dumps(study.dump()))
    logs = folder / f"{script}.log", folder / f"{script}.out.log"
    words = [PROJECT / "deploy" / script, *before, command[0], file, *command[1:], "--workspace", WORKSPACE, "--json"]
    with server(words, logs[0], answer=logs[1]) as process:

        def said():
            return "".join(log.read_text() for log in logs)

        wait_for(lambda: is_gone(process) or until(said()))
        assert not is_gone(process), logs[1].read_text()[-3000:]
        then()
        wait_for(lambda: is_gone(process))
    answers = [line for line in logs[1].read_text().splitlines() if line.startswith('{"') and '"ran"' in line]
    assert answers, logs[1].read_text()[-3000:]
    return json.loads(answers[0])


@pytest.fixture(scope="module")
def retrained(embedded, network, cluster, wheel):
    """One Spark application runs every stage of a retraining run, and sends Ray's to the other cluster."""
    options = ["--master", servers.SPARK_MASTER, *(f"--conf={key}={value}" for key, value in cluster.conf.items())]
    return submit(
        network.folder,
        embedded.study(IN_SERVICE | {"ray": cluster.ray}, SOURCE),
        "spark-submit.sh",
        [wheel, *options, "--"],
        ["retrain", "--as-of", AS_OF],
        until=lambda said: re.search("storing|ingest: done", said),
        then=cluster.executors[0].power.close,
    )


def test_a_retraining_run_with_a_crosswalk_and_a_user_s_model_outlives_a_spark_machine(embedded, retrained):
    alone = stablerisk.retrain(embedded.study(IN_SERVICE), AS_OF, embedded.folder / "workspace")
    assert {"ingest", "cohort", "drift", "crosswalk", "contest", "monitor"} <= set(retrained["ran"])
    assert retrained["action"] == alone["action"] == "promoted"
    ours, theirs = (stablerisk.load_model(each["model"], "own_models:Summed") for each in (retrained, alone))
    assert ours.vocabulary.crosswalk.as_csv() == theirs.vocabulary.crosswalk.as_csv()
    assert ours.vocabulary.crosswalk.moves


def test_one_command_monitors_and_scores_on_both_clusters(embedded, s3, cluster, retrained):
    places = {"spark": {"master": servers.SPARK_MASTER, "conf": cluster.conf}, "ray.address": cluster.ray["address"]}
    ways = [
        (embedded.study(IN_SERVICE | places, SOURCE), AS_OF, WORKSPACE),
        (embedded.study(IN_SERVICE), AS_OF, embedded.folder / "workspace"),
    ]
    scored, alone = (stablerisk.score(*way) for way in ways)
    assert list(scored["ran"]) == ["cohort", "score"]
    risks = (embedded.frame(each["predictions"])[["subject_id", "probability"]] for each in (scored, alone))
    pd.testing.assert_frame_equal(*risks, atol=1e-3)

    # The retraining run has counted the claims on this date, so only the model's own stage is left to do again.
    s3.storage.rm("bucket/workspace/monitor", recursive=True)
    health, alone = (stablerisk.monitor(*way) for way in ways)
    assert "monitor" in health["ran"]
    assert health["figures"].pop("alerts") == alone["figures"].pop("alerts")
    assert health["figures"] == pytest.approx(alone["figures"], abs=0.01)


def test_training_outlives_a_ray_node_and_gives_one_worker_s_results(embedded, network, s3, cluster, retrained, wheel):
    study = embedded.study({"ray.workers": 2}, SOURCE)
    stablerisk.cohort(study, WORKSPACE)

    def has_a_checkpoint(said):
        time.sleep(0.3)
        s3.storage.invalidate_cache()
        return "starting the workers" in said and "/checkpoints/" in "".join(s3.storage.find("bucket/workspace/train"))

    def replace_the_node():
        cluster.node.unplug()
        cluster.node = servers.start_ray_node(network, s3.variables, cluster.head)

    before = [wheel, cluster.ray["address"]]
    trained = submit(network.folder, study, "ray-submit.sh", before, ["train"], has_a_checkpoint, replace_the_node)
    assert list(trained["ran"]) == ["train"]
    assert any("RayTrainWorker" in log.read_text() for log in cluster.node.disk.rglob("worker-*.out"))
    embedded.assert_repeated_by(trained)


def test_the_ray_head_wants_its_token_no_log_holds_a_credential_and_nothing_calls_out(network, s3, cluster, retrained):
    wrong = os.environ | {"RAY_AUTH_TOKEN": "0" * 32}
    command = ["ray", "job", "list", "--address", cluster.ray["address"]]
    refused = subprocess.run(command, env=wrong, capture_output=True)
    assert refused.returncode != 0 and b"uthentication" in refused.stdout + refused.stderr
    logs = [log for pattern in ("*.log", "stderr", "*.err", "*.out") for log in network.folder.rglob(pattern)]
    assert len(logs) > 10
    assert not [log for log in logs for secret in (s3.secret, cluster.token) if secret.encode() in log.read_bytes()]
    machines = [cluster.executors[1], cluster.head, cluster.node]
    assert [unroutable_attempts(each.process) for each in machines] == [0, 0, 0]
