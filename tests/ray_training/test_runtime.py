"""What is asked of Ray, and of which releases."""

import ast
import re
import tomllib
from types import SimpleNamespace

import pytest
import ray
import torch

from stablerisk import InputError
from stablerisk.ray_training.ray import runtime, startup
from stablerisk.shared.engine_versions import RAY, SPARK
from stablerisk.shared.jobs import Job
from stablerisk.shared.packaging import PACKAGE
from stablerisk.shared.study.model import Ray
from stablerisk.spark_jobs import dispatch, session


@pytest.mark.parametrize(
    ("address", "version", "sentence"),
    [
        ("10.0.0.1:6379", "2.51.2", "This is Ray 2.51.2, and stablerisk works with Ray 2.52 to 2.61."),
        ("10.0.0.1:6379", "3.0.0.dev0", "works with Ray 2.52 to 2.61"),
        ("local", "2.52.0", "works with Ray 2.61 alone, unless the study names a cluster"),
    ],
)
def test_another_release_of_ray_is_refused_before_it_starts(monkeypatch, address, version, sentence):
    monkeypatch.setenv("RAY_ADDRESS", address)
    monkeypatch.setattr(ray, "__version__", version)
    monkeypatch.setattr(ray, "init", pytest.fail)
    with pytest.raises(InputError, match=sentence):
        startup.start()


def test_spark_s_release_is_that_of_the_cluster_and_not_of_pip_s_package(monkeypatch):
    monkeypatch.setattr(session, "context_for", lambda _: SimpleNamespace(version="3.4.4"))
    with pytest.raises(InputError, match="This is Spark 3.4.4"):
        dispatch._on_spark(Job(None, None, None))


def test_pip_installs_the_releases_that_work():
    extras = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for releases, requirement in ((SPARK, extras["spark"][0]), (RAY, extras["train"][0])):
        major, minor = releases.newest
        assert requirement.endswith(">={}.{},<{}.{}".format(*releases.oldest, major, minor + 1))


def test_only_the_embedded_trainer_imports_ray_s_private_names():
    def has_private_names(path):
        nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        names = [f"{node.module}.{each.name}" for node in nodes for each in node.names]
        return any(re.search(r"\bray(\.\w+)*\._[a-zA-Z]", text) for text in [path.read_text(), *names])

    files = (PACKAGE / "ray_training/ray").glob("*.py")
    assert [path.name for path in files if has_private_names(path)] == ["embedded.py"]


def test_four_fits_of_networks_share_a_gpu_and_other_work_reserves_none(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 16, "GPU": 1})
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    assert runtime.task_resources(Ray(workers=8), neural=True) == {"CPU": 1, "GPU": 0.25}
    assert runtime.task_resources(Ray(), neural=False)["GPU"] == 0
    assert runtime.task_resources(Ray(gpus=False), neural=True)["GPU"] == 0
