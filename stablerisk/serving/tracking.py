"""A model's optional copy in MLflow."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.privacy import is_small
from stablerisk.shared.stages.evaluation import Metrics
from stablerisk.shared.study.model import Study
from stablerisk.shared.version import __version__

if TYPE_CHECKING:
    from mlflow import MlflowClient


@contextmanager
def _client(uri: str) -> Iterator["MlflowClient"]:
    if find_spec("mlflow") is None:
        raise InputError("retrain.mlflow needs the [mlflow] extra.")
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    try:
        yield MlflowClient(uri)
    except (MlflowException, ImportError, OSError) as error:
        # The address may hold a password.
        said = str(error).replace(uri.rstrip("/"), "<retrain.mlflow>")
        raise InputError(f"MLflow cannot log to retrain.mlflow. It says: {said}") from None


def require_usable(study: Study) -> None:
    """Before any fit. It asks nothing of a server."""
    if study.retrain.mlflow:
        with _client(study.retrain.mlflow):
            pass


def _write_flavor(path: str, study: Study) -> None:
    """`MLmodel` and its requirements, which stand beside the model's own files."""
    from mlflow import pyfunc

    pyfunc.save_model(
        path,
        loader_module="stablerisk.serving.pyfunc",
        pip_requirements=[f"stablerisk[train]=={__version__}"],
        model_config={"trust": list(study.trusted)},
    )


def log_model(study: Study, folder: UPath, manifest: dict[str, Any], metrics: Mapping[str, Metrics]) -> None:
    assert study.retrain.mlflow
    name = study.name
    with _client(study.retrain.mlflow) as client, tempfile.TemporaryDirectory() as copy:
        experiment = client.get_experiment_by_name(name)
        experiment_id = experiment.experiment_id if experiment else client.create_experiment(name)
        run_id = client.create_run(experiment_id, run_name=manifest["version"]).info.run_id
        for split, found in metrics.items():
            if not is_small(found.positives, found.rows - found.positives):
                for metric, estimate in (("auroc", found.auroc), ("auprc", found.auprc), ("brier", found.brier)):
                    client.log_metric(run_id, f"{split}/{metric}", estimate.value)
        client.log_dict(run_id, manifest, "model/manifest.json")
        _write_flavor(copy, study)
        folder.fs.get(f"{folder.path}/", copy, recursive=True)
        client.log_artifacts(run_id, copy, "model")
        client.set_terminated(run_id)
