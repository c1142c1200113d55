"""Clinical risk models that stay right when coding, care and patients change."""

from importlib import import_module
from typing import TYPE_CHECKING

from stablerisk.shared.version import __version__ as __version__

__all__ = [
    "InputError",
    "Study",
    "acknowledge",
    "approve",
    "cohort",
    "compare",
    "dataset",
    "drift",
    "explain",
    "export",
    "history",
    "ingest",
    "init",
    "keep_engines",
    "load_model",
    "load_study",
    "monitor",
    "prune",
    "report",
    "reproduce",
    "retrain",
    "rollback",
    "run",
    "score",
    "simulate",
    "train",
    "tune",
    "validate",
]

# Editors see the imports. A program makes each on first use, so that `--help`, and each half on its own cluster,
# load only what they need.
if TYPE_CHECKING:
    from stablerisk.api import (
        acknowledge,
        approve,
        cohort,
        compare,
        dataset,
        drift,
        explain,
        export,
        history,
        ingest,
        init,
        monitor,
        prune,
        report,
        reproduce,
        retrain,
        rollback,
        run,
        score,
        simulate,
        train,
        tune,
        validate,
    )
    from stablerisk.pipeline.engines import keep_engines
    from stablerisk.ray_training.model_folder import load_model
    from stablerisk.shared.errors import InputError
    from stablerisk.shared.study.file import load_study
    from stablerisk.shared.study.model import Study
else:
    _OUTSIDE_API = {
        "InputError": "shared.errors",
        "Study": "shared.study.model",
        "load_study": "shared.study.file",
        "load_model": "ray_training.model_folder",
        "keep_engines": "pipeline.engines",
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'stablerisk' has no attribute {name!r}")
        return getattr(import_module(f"stablerisk.{_OUTSIDE_API.get(name, 'api')}"), name)

    def __dir__() -> list[str]:
        return __all__
