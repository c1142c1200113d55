"""What MLflow's `pyfunc` loads a logged model with. The model stays the files of its folder, and none is a pickle."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from stablerisk.ray_training.model import Model
from stablerisk.ray_training.model_folder import load_model
from stablerisk.shared.errors import InputError

_OF_THE_SUBJECT = ["subject_id", "sex", "birth_date", "race", "marital_status"]


@dataclass(frozen=True)
class _Predictor:
    model: Model

    def predict(self, model_input: pd.DataFrame | Mapping[str, Any], params: object = None) -> pd.DataFrame:
        """From the arguments of `Model.predict`, or from one frame of events, which is what a model server sends."""
        if not isinstance(model_input, pd.DataFrame):
            return self.model.predict(**model_input)
        if missing := [name for name in ("subject_id", "date", "kind", "as_of") if name not in model_input]:
            raise InputError(f"The frame lacks the column {', '.join(missing)}.")
        if model_input.as_of.nunique(dropna=False) != 1:
            raise InputError("The column as_of must hold one date, the same in every row.")
        subjects = model_input.filter(_OF_THE_SUBJECT).drop_duplicates()
        # A subject without events has one row that holds none.
        events = model_input.dropna(subset=["date", "kind"], how="all")
        return self.model.predict(events, subjects, model_input.as_of.iloc[0])


def _load_pyfunc(path: str, model_config: Mapping[str, Any] | None = None) -> _Predictor:
    return _Predictor(load_model(path, (model_config or {}).get("trust", ())))
