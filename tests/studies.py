"""Studies and files that many tests start from."""

from pathlib import Path

from deltalake import DeltaTable

from stablerisk.shared.study.file import with_overrides
from stablerisk.shared.study.model import Study

_BASE = {
    "source": {"format": "marketscan", "path": "claims"},
    "cohort": {
        "outcome": "heart_failure",
        "design": {"kind": "landmark", "dates": ["2014-01-01"], "horizon_days": 180},
    },
    "train": {"backbone": "logistic", "method": "none", "baselines": False, "hidden": 16, "epochs": 2},
    "evaluate": {"bootstrap": 20},
}


def make_study(path, changes=()):
    return with_overrides(Study.model_validate(_BASE), {"source.path": str(path), **dict(changes)})


def write_files(folder, files):
    for name, content in files.items():
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def read(table):
    """By the Delta log, as a user would, and not by the project's own reader."""
    return DeltaTable(table).to_pyarrow_dataset().to_table().to_pandas()


def records(frame, columns):
    """The rows as sorted tuples, with None for every kind of missing value."""
    plain = frame[list(columns)].astype(object).where(frame[list(columns)].notna(), None)
    return sorted(plain.itertuples(index=False, name=None), key=repr)
