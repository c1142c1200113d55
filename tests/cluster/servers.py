"""A Spark standalone cluster, a Ray head and an S3 server, on loopback, each ended by its own process group's id."""

import itertools
import json
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pyspark

from stablerisk.pipeline.engine_commands import ray_environment

CACHE = Path(__file__).parents[2] / ".cache"
# Short jobs would spend most of their time in the verifier.
QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"


# Below the range from which the system hands out ports, in a network that has no other user.
free_port = itertools.count(20_000).__next__


def wait_for(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return found


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def server(command, log, port=None, environment=None, answer=None):
    """Standard output goes to the file `answer`, or else to the log."""
    with open(log, "ab") as errors, open(answer or log, "ab") as output:
        command = list(map(str, command))
        process = subprocess.Popen(
            command, env=os.environ | (environment or {}), stdout=output, stderr=errors, start_new_session=True
        )
    try:
        if port:
            wait_for(lambda: process.poll() is not None or _listens(port))
            assert process.poll() is None, Path(log).read_text()
        yield psutil.Process(process.pid)
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def start_s3(stack, folder, key, secret):
    """The server's address."""
    identity = {
        "name": "test",
        "credentials": [{"accessKey": key, "secretKey": secret}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    command = [CACHE / "seaweedfs/bin/weed", "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += [
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=100",
        f"-s3.config={folder / 's3.json'}",
    ]
    stack.enter_context(
        server([*command, *(f"-{name}={port}" for name, port in ports.items())], folder / "s3.log", ports["s3.port"])
    )
    return f"http://127.0.0.1:{ports['s3.port']}"


def start_spark(stack, folder):
    """The master's address, and the workers' processes."""
    home, port = Path(pyspark.__file__).parent, free_port()
    environment = {"SPARK_HOME": str(home), "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
    environment["SPARK_DAEMON_JAVA_OPTS"] = QUICK_JAVA
    address, launcher = f"spark://127.0.0.1:{port}", home / "bin/spark-class"
    master = [
        launcher,
        "org.apache.spark.deploy.master.Master",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--webui-port",
        0,
    ]
    stack.enter_context(server(master, folder / "master.log", port, environment))
    worker = [
        launcher,
        "org.apache.spark.deploy.worker.Worker",
        "--host",
        "127.0.0.1",
        "--webui-port",
        0,
        "--cores",
        1,
        "--memory",
        "2g",
    ]
    return address, [
        stack.enter_context(
            server([*worker, "--work-dir", folder / f"work{n}", address], folder / f"worker{n}.log", None, environment)
        )
        for n in range(2)
    ]


def start_ray(stack, folder):
    """The job server's address, and the head's process. `folder` must have a short path, for Ray's sockets."""
    environment, port = ray_environment(folder), free_port()
    del environment["RAY_ADDRESS"]
    command = [
        "ray",
        "start",
        "--head",
        "--block",
        "--node-ip-address=127.0.0.1",
        f"--port={free_port()}",
        "--num-cpus=2",
    ]
    command += [
        f"--dashboard-port={port}",
        f"--temp-dir={folder}",
        "--object-store-memory=200000000",
        "--disable-usage-stats",
    ]
    command += [f"--dashboard-agent-listen-port={free_port()}"]
    head = stack.enter_context(server(command, folder / "head.log", port, environment))
    wait_for(lambda: "Ray runtime started" in (folder / "head.log").read_text())
    return f"http://127.0.0.1:{port}", head
