"""The papers' experiments. A recipe is a study file and a module that makes the paper's tables and figures from it."""

from importlib.resources import as_file, files
from pathlib import Path
from types import ModuleType

from stablerisk.recipes import hcc_in_nafld, stable_prediction
from stablerisk.shared.errors import InputError, suggestion
from stablerisk.shared.storage.files import is_local
from stablerisk.shared.study.file import Overrides, load_study, with_overrides
from stablerisk.shared.study.model import Study

RECIPES = {"stable-prediction": stable_prediction, "hcc-in-nafld": hcc_in_nafld}


def named(paper: str) -> ModuleType:
    if paper not in RECIPES:
        raise InputError(f"There is no recipe '{paper}'. {suggestion(paper, RECIPES)}")
    return RECIPES[paper]


def base_study(paper: str, claims: str | Path, quick: bool, overrides: Overrides) -> Study:
    place = str(Path(claims).resolve()) if is_local(str(claims)) else str(claims)
    with as_file(files(__name__) / f"{paper}.yaml") as path:
        study = load_study(path, {"source.path": place} | (named(paper).QUICK if quick else {}))
    return with_overrides(study, overrides)
