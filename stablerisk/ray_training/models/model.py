"""A fitted model and its folder: safetensors, text and JSON. It loads and scores with no engine running."""

from dataclasses import asdict, dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from upath import UPath

from stablerisk.ray_training.data.examples import Examples
from stablerisk.ray_training.data.frames import rows_from_frames
from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.data.vocabulary import Vocabulary
from stablerisk.ray_training.fitting.learners import Learner, Neural, make_learner
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.errors import InputError
from stablerisk.shared.storage.files import read_json, write_bytes, write_json
from stablerisk.shared.study.settings import Train

FORMAT = 2
# The settings that a learner's stored parameters depend on.
_ARCHITECTURE = ("backbone", "head", "hidden", "layers", "time_bins")


@dataclass(frozen=True, eq=False)
class Model:
    """The log odds are `intercept` + `slope` * the members' log odds, averaged by their shares."""

    vocabulary: Vocabulary
    members: list[tuple[Learner, float]]
    horizon_days: int
    intercept: float = 0.0
    slope: float = 1.0
    about: dict[str, Any] = field(default_factory=dict)

    def logits_of(self, examples: Examples) -> np.ndarray:
        return np.asarray(
            self.intercept + self.slope * sum(share * each.logits(examples) for each, share in self.members)
        )

    def logits(self, rows: Rows) -> np.ndarray:
        return self.logits_of(self.vocabulary.encode(rows))

    def recalibrated(self, intercept: float, slope: float) -> "Model":
        return replace(self, intercept=intercept + slope * self.intercept, slope=slope * self.slope)

    @property
    def survival_learner(self) -> Neural | None:
        first = self.members[0][0]
        return first if isinstance(first, Neural) and first.settings.survival else None

    def incidence(self, rows: Rows, days: np.ndarray) -> np.ndarray:
        """[rows, days]: the risk by each day. The survival head gives the curve's shape, and the model its end."""
        if self.survival_learner is None or not all(0 < day <= self.horizon_days for day in days):
            raise InputError(f"Risk by another day needs the survival head, and a day from 1 to {self.horizon_days}.")
        examples = self.vocabulary.encode(rows)
        curve = self.survival_learner.incidence(examples, np.append(days / self.horizon_days, 1))
        return np.asarray(curve[:, :-1] / np.maximum(curve[:, -1:], 1e-30) * expit(self.logits_of(examples))[:, None])

    def predict(
        self, events: pd.DataFrame, subjects: pd.DataFrame, as_of: date | str, horizon_days: int | None = None
    ) -> pd.DataFrame:
        """Each subject's `probability` from the events up to `as_of`. The frames are like the workspace's tables."""
        day = pd.Timestamp(as_of).date()
        rows = rows_from_frames(events, subjects, day, self.vocabulary.features)
        if horizon_days in (None, self.horizon_days):
            probability = expit(self.logits(rows))
        else:
            probability = self.incidence(rows, np.array([horizon_days]))[:, 0]
        return pd.DataFrame({"subject_id": rows["subject_id"], "prediction_date": day, "probability": probability})

    def save(self, folder: UPath) -> None:
        members = []
        for number, (learner, share) in enumerate(self.members):
            file = f"{number}-{learner.settings.backbone}{learner.file_suffix}"
            write_bytes(folder / file, learner.to_bytes())
            settings = {name: value for name, value in asdict(learner.settings).items() if name in _ARCHITECTURE}
            members.append({"file": file, "share": share, "settings": settings})
        write_json(folder / "vocabulary.json", self.vocabulary.as_json())
        if crosswalk := self.vocabulary.crosswalk:
            write_bytes(folder / "crosswalk.csv", crosswalk.as_csv())
        content = {name: getattr(self, name) for name in ("horizon_days", "intercept", "slope", "about")}
        content |= {"members": members, "crosswalk_date": crosswalk and crosswalk.date}
        write_json(folder / "model.json", {"format": FORMAT, **content})


def load_model(folder: str | Path | UPath) -> Model:
    """Open a model's folder. An edited `crosswalk.csv` in it takes effect."""
    path = UPath(folder)
    content = read_json(path / "model.json")
    if content is None:
        raise InputError(f"{folder} is not a model's folder: it has no model.json.")
    if content["format"] > FORMAT:
        raise InputError(f"{folder} was written by a later stablerisk (format {content['format']}). Upgrade.")
    vocabulary = Vocabulary.from_json(read_json(path / "vocabulary.json"))
    if changed := content["crosswalk_date"]:
        day, length = date.fromisoformat(changed), vocabulary.features.code_length
        vocabulary.crosswalk = Crosswalk.from_csv(path / "crosswalk.csv", day, length, set(vocabulary.tokens))
    members = []
    for member in content["members"]:
        learner = make_learner(vocabulary.shape, Train(**member["settings"]))
        learner.load((path / member["file"]).read_bytes())
        members.append((learner, member["share"]))
    return Model(vocabulary, members, content["horizon_days"], content["intercept"], content["slope"], content["about"])
