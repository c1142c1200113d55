"""Clinical risk models that stay right when coding, care and patients change."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

# Imported on first use, so that `--help`, and each half on its own cluster, load only what they need.
_HOMES = {
    "InputError": "shared.errors",
    "Study": "shared.study.model",
    "load_study": "shared.study.file",
    "load_model": "ray_training.models.model",
    "keep_engines": "pipeline.engines",
    **dict.fromkeys(
        (
            *("init", "simulate", "ingest", "cohort", "train", "tune", "compare", "explain", "drift", "report", "run"),
            *("score", "retrain", "rollback", "history", "prune", "export", "reproduce"),
        ),
        "api",
    ),
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stablerisk' has no attribute {name!r}")
    return getattr(import_module(f"stablerisk.{_HOMES[name]}"), name)
