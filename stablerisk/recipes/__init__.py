"""The papers' experiments. A recipe is a study file and a module with the parts that make the paper's tables."""

from importlib.resources import as_file, files
from pathlib import Path
from types import ModuleType

from stablerisk.recipes import hcc_in_nafld, stable_prediction
from stablerisk.shared.errors import InputError, suggestion
from stablerisk.shared.storage.files import is_local
from stablerisk.shared.study.file import Overrides, load_study, with_overrides
from stablerisk.shared.study.model import Study

RECIPES = {"stable-prediction": stable_prediction, "hcc-in-nafld": hcc_in_nafld}

_QUICK_PATIENTS = 60_000


def named(paper: str) -> ModuleType:
    if paper not in RECIPES:
        raise InputError(f"There is no recipe '{paper}'. {suggestion(paper, RECIPES)}")
    return RECIPES[paper]


def simulation(paper: str, quick: bool, patients: int | None) -> dict[str, object]:
    """The settings of the claims that stand in for the paper's own."""
    settings = named(paper).SIMULATION | {"format": "parquet"}
    if patients is None:
        patients = _QUICK_PATIENTS if quick else settings["patients"]
    return {**settings, "patients": patients}


def base_study(paper: str, claims: str | Path, quick: bool, overrides: Overrides) -> Study:
    place = str(Path(claims).resolve()) if is_local(str(claims)) else str(claims)
    with as_file(files(__name__) / f"{paper}.yaml") as path:
        study = load_study(path, {"source.path": place} | (named(paper).QUICK if quick else {}))
    return with_overrides(study, overrides)
