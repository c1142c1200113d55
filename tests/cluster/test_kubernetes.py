"""The Kubernetes files against their schemas: the cluster's own, and each operator's resource definition."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import typer
import yaml

from stablerisk.cli.commands import app
from stablerisk.shared.study.model import Study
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
    line = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]["args"][-1]
    assert parses(*shlex.split(line)[2:])


@pytest.mark.parametrize("kind", ["rayjob", "sparkapplication"])
def test_an_operator_s_resource(kind):
    resource, definition = load(FILES / f"{kind}.yaml"), load(CACHE / f"schemas/{kind}s.yaml")["spec"]
    versions = {f"{definition['group']}/{each['name']}": each for each in definition["versions"]}
    jsonschema.Draft7Validator(strict(versions[resource["apiVersion"]]["schema"]["openAPIV3Schema"])).validate(resource)
    assert parses(*resource["spec"].get("arguments") or shlex.split(resource["spec"]["entrypoint"])[2:])


def test_everything_that_the_jobs_name_is_created():
    resources = list(yaml.load_all((FILES / "setup.yaml").read_text(), yaml.CSafeLoader))
    for resource in resources:
        kubernetes_validate.validate(resource, "1.34", strict=True)
    created = {resource["kind"]: resource for resource in resources}
    jobs = "".join((FILES / f"{name}.yaml").read_text() for name in ("cronjob", "rayjob", "sparkapplication"))
    references = {
        "ServiceAccount": r"serviceAccount(?:Name)?: (\S+)",
        "Secret": r"secretRef: {name: (\S+)}",
        "ConfigMap": r"configMap: {name: (\S+)}",
        "PersistentVolumeClaim": r"claimName: (\S+)}",
    }
    for kind, pattern in references.items():
        assert set(re.findall(pattern, jobs)) == {created[kind]["metadata"]["name"]}
    assert Study.model_validate(yaml.safe_load(created["ConfigMap"]["data"]["study.yaml"]))


def test_a_pod_s_output_is_kept_on_its_volume_and_its_exit_status_is_the_command_s(tmp_path):
    command = [FILES.parent / "start.sh", "sh", "-c", "echo an alert >&2; exit 3"]
    ran = subprocess.run(command, env=os.environ | {"STABLERISK_LOGS": str(tmp_path)}, capture_output=True, text=True)
    (log,) = tmp_path.iterdir()
    assert (ran.returncode, ran.stdout, log.read_text()) == (3, "an alert\n", "an alert\n")
