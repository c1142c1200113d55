"""Starting a process, waiting for it, and ending it and its children by their ids."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil


def wait_for(condition, seconds=1500):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return found


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def listens(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def wait_until_ready(process, log, condition):
    wait_for(lambda: is_gone(process) or condition())
    assert not is_gone(process), log.read_text()[-3000:]


@contextmanager
def server(command, log, environment=(), answer=None):
    """Standard output goes to the file `answer`, or else to the log. A variable that is None is left out."""
    variables = {name: value for name, value in (os.environ | dict(environment)).items() if value is not None}
    with open(log, "ab") as errors, open(answer or log, "ab") as output:
        command = list(map(str, command))
        process = subprocess.Popen(command, env=variables, stdout=output, stderr=errors, start_new_session=True)
    try:
        yield psutil.Process(process.pid)
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
