"""Machines on one host: each has its own address, name, processes and disk, and no route beyond the others."""

import os
import shlex
import socket
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.cluster.processes import server, wait_for

PROJECT = Path(__file__).parents[2]
# The test's own address, where the commands, Spark's master and S3 run.
GATEWAY = "10.77.0.1"
# Where each machine sees its own disk. The path is short, for Ray's sockets.
DISK = Path("/var/tmp")
_MOST_MACHINES = 9


def _ip(*words):
    return subprocess.run(["ip", *map(str, words)], check=True, capture_output=True, text=True).stdout


def _address(number):
    return f"10.77.0.{number}"


def unroutable_attempts(process):
    """How often anything in the process's network has tried an address outside it."""
    names, counts = (line.split() for line in Path(f"/proc/{process.pid}/net/snmp").read_text().splitlines()[:2])
    return int(counts[names.index("OutNoRoutes")])


@dataclass
class Machine:
    address: str
    disk: Path
    log: Path
    process: psutil.Process
    cable: str
    power: ExitStack

    def unplug(self):
        """The others hear nothing more from it, not even that their connections have closed."""
        _ip("link", "set", self.cable, "down")
        self.power.close()


class Network:
    def __init__(self, stack, folder, unseen):
        """No machine sees the folders `unseen`, or the project's code, which has to be sent to it."""
        assert not _ip("route"), "these tests need a network namespace of their own: run `make test-cluster`"
        self.stack = stack
        self.folder = folder
        self.unseen = [*unseen, PROJECT / "stablerisk", PROJECT / "tests", "/dev/shm"]
        self.machines = []
        _ip("link", "add", "name", "lan", "type", "bridge")
        stack.callback(_ip, "link", "delete", "lan")
        _ip("address", "add", f"{GATEWAY}/24", "dev", "lan")
        _ip("link", "set", "lan", "up")
        names = [f"{_address(number)} machine{number}\n" for number in range(1, _MOST_MACHINES + 1)]
        hosts = "".join([f"127.0.0.1 localhost {socket.gethostname()}\n", *names])
        self._replace("hosts", hosts)
        self._replace("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")

    def _replace(self, name, content):
        """In the test's mount namespace, and so on every machine."""
        (self.folder / name).write_text(content)
        subprocess.run(["mount", "--bind", self.folder / name, f"/etc/{name}"], check=True)
        self.stack.callback(subprocess.run, ["umount", "--lazy", f"/etc/{name}"], check=True)

    def switch_off(self):
        for machine in self.machines:
            machine.power.close()

    def _boot(self, number, disk):
        return [
            ["mount", "--bind", disk, DISK],
            *(["mount", "-t", "tmpfs", "tmpfs", place] for place in self.unseen),
            ["hostname", f"machine{number}"],
            ["ip", "address", "add", f"{_address(number)}/24", "dev", "eth0"],
            *(["ip", "link", "set", device, "up"] for device in ("lo", "eth0")),
            ["cd", DISK],
        ]

    def start(self, command, environment=(), files=()):
        """A machine that runs `command(its address)`, with these files on its disk and no AWS variable of the test."""
        number = len(self.machines) + 2
        disk = self.folder / f"machine{number}"
        disk.mkdir()
        for name, content in dict(files).items():
            (disk / name).write_text(content)
        steps = [shlex.join(map(str, words)) for words in [*self._boot(number, disk), command(_address(number))]]
        script = " && ".join(["until grep -q eth0 /proc/net/dev; do sleep 0.1; done", *steps])
        # The shell is the machine's first process, so every other ends with it.
        apart = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        variables = {name: None for name in os.environ if name.startswith(("AWS_", "SPARK_LOCAL_", "PYTHONPATH"))}
        variables |= dict(environment) | dict.fromkeys(("HOME", "TMPDIR"), str(DISK))
        power = self.stack.enter_context(ExitStack())
        log = disk.with_suffix(".log")
        process = power.enter_context(server([*apart, "sh", "-c", f"{script}; exit"], log, environment=variables))
        wait_for(lambda: os.readlink(f"/proc/{process.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        cable = f"cable{number}"
        _ip("link", "add", "name", cable, "type", "veth", "peer", "name", "eth0", "netns", process.pid)
        _ip("link", "set", cable, "master", "lan", "up")
        self.machines.append(Machine(_address(number), disk, log, process, cable, power))
        return self.machines[-1]
