"""The Kubernetes files against their schemas: the cluster's own, and each operator's resource definition."""

import shlex
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import typer
import yaml

from stablerisk.cli.commands import app
from tests.cluster.servers import CACHE

pytestmark = pytest.mark.cluster
FILES = Path(__file__).parents[2] / "deploy/kubernetes"


def load(path):
    return yaml.load(path.read_text(), yaml.CSafeLoader)


def strict(schema):
    """Kubernetes would drop a misspelt field without a word."""
    if not isinstance(schema, dict):
        return schema
    closed = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    return closed | {key: strict(value) for key, value in schema.items()}


def parses(name, *arguments):
    return typer.main.get_command(app).commands[name].make_context(name, list(arguments)).params["study"]


def test_the_cron_job():
    job = load(FILES / "cronjob.yaml")
    kubernetes_validate.validate(job, "1.34", strict=True)
    (line,) = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]["args"]
    assert parses(*shlex.split(line)[1:])


@pytest.mark.parametrize("kind", ["rayjob", "sparkapplication"])
def test_an_operator_s_resource(kind):
    resource, definition = load(FILES / f"{kind}.yaml"), load(CACHE / f"schemas/{kind}s.yaml")["spec"]
    versions = {f"{definition['group']}/{each['name']}": each for each in definition["versions"]}
    jsonschema.Draft7Validator(strict(versions[resource["apiVersion"]]["schema"]["openAPIV3Schema"])).validate(resource)
    assert parses(*resource["spec"].get("arguments") or shlex.split(resource["spec"]["entrypoint"])[1:])
