"""The image's commands, as its own user and as another of its group, on a disk that they share (`make test-image`)."""

import json
import subprocess
from dataclasses import replace

import pytest

from tests.cluster import clean_root
from tests.cluster.processes import is_gone, listens, server, wait_for, wait_until_ready
from tests.cluster.servers import CACHE, QUICK_JAVA
from tests.studies import make_study

pytestmark = pytest.mark.image
LOOPBACK = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost", "SPARK_DAEMON_JAVA_OPTS": QUICK_JAVA}
STUDY = ["/team/study.yaml", "--workspace", "/team/workspace", "--json"]
# What Spark on Kubernetes tells an executor's pod.
EXECUTOR = {
    "SPARK_DRIVER_URL": "spark://CoarseGrainedScheduler@localhost:7078",
    "SPARK_APPLICATION_ID": "application",
    "SPARK_EXECUTOR_ID": "1",
    "SPARK_EXECUTOR_CORES": "1",
    "SPARK_EXECUTOR_MEMORY": "512m",
    "SPARK_EXECUTOR_POD_IP": "127.0.0.1",
    "SPARK_EXECUTOR_POD_NAME": "pod",
    "SPARK_RESOURCE_PROFILE_ID": "0",
}
OPENED = ["java.lang", "java.lang.invoke", "java.io", "java.net", "java.nio", "java.util", "sun.nio.ch"]
OPTIONS = [*QUICK_JAVA.split(), *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED)]
EXECUTOR |= {f"SPARK_JAVA_OPT_{number}": option for number, option in enumerate(OPTIONS)}


def started(image, *words, **variables):
    return image.command([*image.entry_point, *words], LOOPBACK | variables)


def output_of(command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_a_driver_an_executor_of_another_user_and_training_share_a_group_s_workspace(tmp_path):
    image = clean_root.build(CACHE / "image")
    colleague = replace(image, user="colleague", folder="/home/colleague")
    colleague.variables = image.variables | {"HOME": colleague.folder}
    replace(image, user="0").run(
        "id colleague || useradd --create-home --groups stablerisk colleague; rm -rf /team; "
        "install -d -m 2770 -g stablerisk /team /team/workspace"
    )
    output_of(started(image, "stablerisk", "simulate", "/team/claims", "--patients", "4000"))
    image.run("chmod -R g+rX /team/claims")
    study = make_study("/team/claims", {"train.backbone": "auto", "cohort.design.horizon_days": 730})
    (image.root / "team/study.yaml").write_text(json.dumps(study.dump()))

    log = tmp_path / "log"
    master = started(image, "spark-class", "org.apache.spark.deploy.master.Master", "--host", "localhost")
    options = ["--master", "spark://localhost:7077", "--conf=spark.driver.port=7078", "--conf=spark.ui.enabled=false"]
    arguments = [*options, "/opt/stablerisk/entry.py", "cohort", *STUDY]
    with server(master, log) as process:
        wait_until_ready(process, log, lambda: listens("127.0.0.1", 7077))
        with server(started(image, "driver", *arguments, SPARK_DRIVER_BIND_ADDRESS="127.0.0.1"), log) as driver:
            wait_until_ready(driver, log, lambda: "Connected to Spark cluster" in log.read_text())
            with server(started(colleague, "executor", **EXECUTOR), log):
                wait_for(lambda: is_gone(driver))
    assert "cohort: done" in log.read_text(), log.read_text()[-5000:]
    assert len({path.stat().st_uid for path in (image.root / "team/workspace").rglob("*")}) == 2

    trained = json.loads(output_of(started(colleague, "stablerisk", "train", *STUDY)))
    assert list(trained["ran"]) == ["train"]
    assert json.loads(output_of(started(image, "stablerisk", "train", *STUDY)))["metrics"] == trained["metrics"]
    assert output_of(image.command(["bash", "-lc", "command -v ray"])) == "/opt/venv/bin/ray\n"
