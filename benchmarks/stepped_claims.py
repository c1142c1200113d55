"""Six years of claims with few codes, seasons and late payments, whose true risk has a closed form.

They are far quicker to retrain on than those of `simulate`, so many replays can be run.
"""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

START = np.datetime64("2012-01-01")
DAYS = 6 * 365 + 2
CHANGE = date(2016, 4, 1)
HORIZON = 180
_DAILY_HAZARD = 0.012 / 365
_CALENDAR = START + np.arange(DAYS + HORIZON)
_IS_HIGH_SEASON = _CALENDAR.astype("datetime64[M]").astype(int) % 12 < 6
# January to June have 1.5 times the outcomes, and the colds, of the other months.
_SEASON = np.where(_IS_HIGH_SEASON, 1.2, 0.8)
_OTHER_CONDITIONS = ("4011", "2724", "27800", "5853", "42731", "3051", "311", "53081")


@dataclass(frozen=True)
class SteppedClaims:
    """Diabetes multiplies the hazard of heart failure by five. The seed draws the effects of the other conditions."""

    patients: int
    seed: int = 0
    base_hazard: float = 1
    lag_days: float = 45
    other_conditions: int = 0
    # Hazard ratios: everyone's from `CHANGE` on, and those of lung disease from then on and in each high season.
    rise: float = 1
    new_effect: float = 1
    seasonal_effect: float = 1

    def _people(self):
        """Who has each condition, and each person's relative hazard."""
        rng = np.random.default_rng([self.seed, 0])
        has = {code: rng.random(self.patients) < 0.3 for code in ("25000", "496")}
        relative = self.base_hazard * np.where(has["25000"], 3, 0.6)
        for code in _OTHER_CONDITIONS[: self.other_conditions]:
            has[code] = rng.random(self.patients) < rng.uniform(0.03, 0.2)
            relative = relative * np.exp(rng.normal(0, 0.4) * has[code])
        return has, relative

    def _onsets(self, rng, has_lung_disease, relative):
        is_later = np.datetime64(CHANGE) <= _CALENDAR
        daily = _DAILY_HAZARD * _SEASON * np.where(is_later, self.rise, 1)
        of_lungs = np.where(is_later, self.new_effect, 1) * np.where(_IS_HIGH_SEASON, self.seasonal_effect, 1)
        budget = rng.exponential(size=self.patients) / relative
        others, lungs = (np.searchsorted(np.cumsum(each), budget) for each in (daily, daily * of_lungs))
        return np.where(has_lung_disease, lungs, others)

    def write(self, folder):
        rng = np.random.default_rng([self.seed, 1])
        ids = np.arange(1, self.patients + 1)
        has, relative = self._people()
        onset = self._onsets(rng, has["496"], relative)
        colds = rng.choice(DAYS, 6 * self.patients, p=_SEASON[:DAYS] / _SEASON[:DAYS].sum())
        pieces = [(ids.repeat(6), colds, "4659")]
        pieces += [(ids[who].repeat(12), rng.integers(0, DAYS, 12 * who.sum()), code) for code, who in has.items()]
        # The diagnosis is written again, so a late first claim may be overtaken.
        pieces += [(ids, onset, "4280"), (ids, onset + rng.integers(1, 90, self.patients), "4280")]
        claims = pd.concat(pd.DataFrame({"ENROLID": who, "day": day, "DX1": code}) for who, day, code in pieces)
        day = claims.pop("day").to_numpy()
        paid = day + rng.exponential(self.lag_days, len(claims)).astype(int)
        folder.mkdir(parents=True, exist_ok=True)
        claims = claims.assign(SVCDATE=START + day, PDDATE=START + paid)[paid < DAYS]
        claims.to_parquet(folder / "outpatient.parquet", index=False)
        people = {"ENROLID": ids, "DOBYR": 1955, "SEX": rng.integers(1, 3, self.patients)}
        pd.DataFrame(people | {"DTSTART": START, "DTEND": START + DAYS}).to_parquet(folder / "enrolment.parquet")

    def true_risk(self, day):
        """By subject id, in an average season."""
        has, relative = self._people()
        of_lungs = (self.new_effect if day >= CHANGE else 1) * (0.6 * self.seasonal_effect + 0.4)
        hazard = relative * (self.rise if day >= CHANGE else 1) * np.where(has["496"], of_lungs, 1)
        return pd.Series(-np.expm1(-hazard * _DAILY_HAZARD * HORIZON), np.arange(1, self.patients + 1).astype(str))
