"""A fitted model. It scores with no engine running."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from stablerisk.ray_training.data.examples import Examples
from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.data.vocabulary import Vocabulary
from stablerisk.ray_training.fitting.learners import Learner, Neural
from stablerisk.shared.errors import InputError


@dataclass(frozen=True, eq=False)
class Model:
    """The log odds are `intercept` + `slope` * the members' log odds, averaged by their shares."""

    vocabulary: Vocabulary
    members: list[tuple[Learner, float]]
    horizon_days: int
    intercept: float = 0.0
    slope: float = 1.0
    about: dict[str, str | int | bool] = field(default_factory=dict)

    def logits_of(self, examples: Examples) -> np.ndarray:
        return np.asarray(
            self.intercept + self.slope * sum(share * each.logits(examples) for each, share in self.members)
        )

    def logits(self, rows: Rows) -> np.ndarray:
        return self.logits_of(self.vocabulary.encode(rows))

    def to(self, device: torch.device) -> "Model":
        """Moves its networks, which then score there."""
        for learner, _ in self.members:
            learner.to(device)
        return self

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
        self,
        events: pd.DataFrame,
        subjects: pd.DataFrame,
        as_of: date | str,
        horizon_days: int | None = None,
        tables: pd.DataFrame | Sequence[pd.DataFrame] = (),
    ) -> pd.DataFrame:
        """Each subject's `probability` from the events known by `as_of`. The frames are like the workspace's tables.

        `tables` holds the model's `features.tables`, each with `subject_id`, `date` and its columns of values.
        The result's `attrs["unknown_code_share"]` is the share of their codes that the model does not know.
        """
        # The readers take time to load, and training needs none of them.
        from stablerisk.ray_training.data.frames import prediction_day, rows_from_frames

        day = prediction_day(as_of)
        rows = rows_from_frames(
            events, subjects, day, self.vocabulary, [tables] if isinstance(tables, pd.DataFrame) else tables
        )
        if horizon_days in (None, self.horizon_days):
            probability = expit(self.logits(rows))
        else:
            probability = self.incidence(rows, np.array([horizon_days]))[:, 0]
        risks = pd.DataFrame({"subject_id": rows["subject_id"], "prediction_date": day, "probability": probability})
        unknown, codes = self.vocabulary.unknown_codes(rows)
        risks.attrs["unknown_code_share"] = float(unknown / max(codes, 1))
        return risks
