"""An S3 server, a Spark standalone cluster and a Ray cluster, on the test's machines."""

import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pyspark

from stablerisk.pipeline.engine_commands import ray_environment
from tests.cluster.machines import DISK, GATEWAY, PROJECT
from tests.cluster.processes import listens, server, wait_until_ready

CACHE = PROJECT / ".cache"
SPARK_HOME = Path(pyspark.__file__).parent
# Short jobs would spend most of their time in the verifier.
QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
SPARK_MASTER = f"spark://{GATEWAY}:7077"
_SPARK = {
    "SPARK_HOME": str(SPARK_HOME),
    "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
    "SPARK_DAEMON_JAVA_OPTS": QUICK_JAVA,
}
# SeaweedFS also names sockets in /tmp for its ports, where two runs of these tests would meet.
_FIRST_S3_PORT = 20_000 + os.getpid() % 1000 * 8
_S3_SERVICES = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
_S3_PORTS = {name: port for port, name in enumerate(_S3_SERVICES, _FIRST_S3_PORT)}
S3_ENDPOINT = f"http://{GATEWAY}:{_S3_PORTS['s3.port']}"
# With this at 0, Ray never looks for its address by way of a public one. Only `ray start --address` needs a 1,
# and so is told its address.
_MANY_NODES = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
_JOIN = f"""
import os, sys
from ray._private import services
from ray.scripts.scripts import main
os.environ["{_MANY_NODES}"] = "0"
own_address = sys.argv.pop(1)
services.node_ip_address_from_perspective = lambda *_: own_address
main()
"""
_RAY = {
    # Each process that Ray starts ahead of need costs a second.
    "RAY_enable_worker_prestart": "0",
    # The machines see the whole host's memory, and would end their workers for what its other programs hold.
    "RAY_memory_monitor_refresh_ms": "0",
    # On a busy host, a process may take minutes to start.
    "RAY_agent_register_timeout_ms": "900000",
    "RAY_worker_register_timeout_seconds": "900",
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "900",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "900",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "900",
}
# A node gives its agents only 15 seconds to choose ports of their own.
_AGENT_PORTS = {
    "dashboard-agent-grpc": 7001,
    "dashboard-agent-listen": 7002,
    "runtime-env-agent": 7003,
    "metrics-export": 7004,
}


def start_s3(network, key, secret):
    folder = network.folder / "s3"
    folder.mkdir()
    identity = {"name": "test", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [CACHE / "seaweedfs/bin/weed", "server", "-s3", f"-dir={folder}", f"-ip={GATEWAY}", f"-ip.bind={GATEWAY}"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64", "-volume.max=100"]
    command += [f"-{name}={port}" for name, port in _S3_PORTS.items()]
    log = network.folder / "s3.log"
    process = network.stack.enter_context(server([*command, f"-s3.config={folder / 's3.json'}"], log))
    wait_until_ready(process, log, lambda: listens(GATEWAY, _S3_PORTS["s3.port"]))


def _spark_daemon(name, address, *options):
    launcher = SPARK_HOME / "bin/spark-class"
    return [launcher, f"org.apache.spark.deploy.{name}", "--host", address, "--webui-port", 0, *options]


def start_spark(network, stack):
    """The workers' machines, which have no credentials."""
    log = network.folder / "master.log"
    master = stack.enter_context(server(_spark_daemon("master.Master", GATEWAY), log, _SPARK))
    wait_until_ready(master, log, lambda: listens(GATEWAY, 7077))
    options = ["--cores", 1, "--memory", "2g", "--work-dir", DISK / "work", SPARK_MASTER]
    environment = _SPARK | {"SPARK_LOCAL_DIRS": str(DISK), "AWS_EC2_METADATA_DISABLED": "true"}
    return [network.start(lambda own: _spark_daemon("worker.Worker", own, *options), environment) for _ in range(2)]


def _tell_the_raylet_its_agent_s_port(node):
    """It waits for this one in a file even so. False until the raylet runs."""
    for process in node.process.children(recursive=True):
        with suppress(psutil.Error):
            if process.name() == "raylet":
                options = dict(word.split("=", 1) for word in process.cmdline() if "=" in word)
                session = node.disk / Path(options["--session_dir"]).relative_to(DISK)
                file = session / f"dashboard_agent_listen_port_{options['--node_id']}"
                return file.write_text(str(_AGENT_PORTS["dashboard-agent-listen"]))
    time.sleep(0.5)
    return False


def start_ray_node(network, credentials, head=None):
    """With one core, so that each training worker has a machine. Without `head`, the head itself."""
    quiet = {name: value for name, value in ray_environment(network.folder).items() if name.startswith("RAY_")}
    environment = quiet | _RAY | credentials | {"RAY_ADDRESS": None, _MANY_NODES: "1" if head else "0"}

    def command(own):
        role = [f"--address={head.address}:6379"] if head else ["--head", f"--dashboard-host={own}"]
        options = [f"--node-ip-address={own}", "--num-cpus=1", "--object-store-memory=100000000"]
        options += [f"--{agent}-port={port}" for agent, port in _AGENT_PORTS.items()]
        return [sys.executable, "-c", _JOIN, own, "start", "--block", "--disable-usage-stats", *role, *options]

    node = network.start(command, environment, {"ray_bootstrap_config.yaml": "{}"})
    wait_until_ready(node.process, node.log, lambda: _tell_the_raylet_its_agent_s_port(node))
    wait_until_ready(node.process, node.log, lambda: "Ray runtime started" in node.log.read_text())
    wait_until_ready(node.process, node.log, lambda: listens(node.address, _AGENT_PORTS["dashboard-agent-listen"]))
    return node
