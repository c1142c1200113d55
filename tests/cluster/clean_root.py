"""Runs the Dockerfile's steps in a bare Debian root, for a machine without a container engine (`make test-image`).

    python -m tests.cluster.clean_root ROOT

ROOT is what debootstrap made. A step that has succeeded there is skipped, unless it or what it copies has changed.
"""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

PROJECT = Path(__file__).parents[2]
# What a container engine gives every step: the host's name service, and here its certificates too.
HOST_FILES = ["/etc/resolv.conf", "/etc/hosts"]
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


@dataclass
class Image:
    root: Path
    variables: dict[str, str] = field(default_factory=lambda: {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"})
    user: str = "0"
    folder: str = "/"
    entry_point: list[str] = field(default_factory=list)

    def command(self, words, variables=()):
        """In namespaces of its own, so that no mount or process outlives it."""
        mounts = 'mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" && exec chroot "$@"'
        settings = [f"{name}={value}" for name, value in (self.variables | dict(variables)).items()]
        inside = [f"--userspec={self.user}", self.root, "env", "-i", "-C", self.folder, *settings, *words]
        return ["unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c", mounts, self.root, *inside]

    def run(self, line):
        trust = dict.fromkeys(["SSL_CERT_FILE", "PIP_CERT"], "/run/certificates")
        subprocess.run(self.command(["sh", "-c", line], trust), check=True)

    def copy(self, *names):
        *sources, target = names
        place = self.root / target.lstrip("/")
        for source in (PROJECT / name for name in sources):
            if source.is_dir():
                shutil.rmtree(place, ignore_errors=True)
                shutil.copytree(source, place, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                place.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, place)


def steps():
    lines = (PROJECT / "deploy/Dockerfile").read_text().replace("\\\n", "").splitlines()
    return [line.split(maxsplit=1) for line in lines if line and not line.startswith("#")]


def _content(names):
    files = sorted(path for name in names for path in [PROJECT / name, *(PROJECT / name).rglob("*")])
    return b"".join(path.read_bytes() for path in files if path.is_file() and path.suffix != ".pyc")


def build(root):
    image = Image(root)
    for name in HOST_FILES:
        shutil.copy(name, root / "etc")
    shutil.copy(os.environ.get("SSL_CERT_FILE", CERTIFICATES), root / "run/certificates")
    so_far = hashlib.sha256()
    for keyword, rest in steps():
        so_far.update(rest.encode())
        if keyword == "RUN":
            done = root / "run" / so_far.hexdigest()
            if not done.exists():
                image.run(rest)
                done.touch()
        elif keyword == "COPY":
            so_far.update(_content(rest.split()[:-1]))
            image.copy(*rest.split())
        elif keyword == "ENV":
            pairs = shlex.split(rest.replace("$PATH", image.variables["PATH"]))
            image.variables |= dict(pair.split("=", 1) for pair in pairs)
        elif keyword == "USER":
            image.user = rest
        elif keyword == "WORKDIR":
            image.folder = image.variables["HOME"] = rest
        elif keyword == "ENTRYPOINT":
            image.entry_point = json.loads(rest)
        else:
            assert (keyword, rest) == ("FROM", "debian:bookworm-slim")
    return image


if __name__ == "__main__":
    build(Path(sys.argv[1]).resolve())
