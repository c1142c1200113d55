"""The benchmark's tables, from whatever fits have finished."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from scipy.special import expit, logit

from benchmarks.real_patients.against_meds_tab import OURS, THEIRS, paired_rows
from benchmarks.real_patients.cells import MEMBER
from benchmarks.real_patients.studies import DEVELOPMENT, OTHER_DATA, REPORTING
from stablerisk.ray_training.evaluation.metrics import Scored
from stablerisk.shared.logistic import fit_logistic

REPLICATES = 200
# With fewer test events a slope is mostly noise.
EVENTS_FOR_A_SLOPE = 200
EVERY_OUTCOME = (*REPORTING, *DEVELOPMENT, *OTHER_DATA)
MEANS = {
    "mean of the reporting outcomes": REPORTING,
    "mean of the development outcomes": DEVELOPMENT,
    "mean of the ten": (*REPORTING, *DEVELOPMENT),
    "mean of all twelve": EVERY_OUTCOME,
}
# By model: the AUROC of the rows as they are, and then of each resample.
Aurocs = dict[str, np.ndarray]


class Resamples:
    """Poisson's bootstrap. A person has the same weights under every outcome and seed, so means get true intervals."""

    def __init__(self, fits: dict[str, list[pl.DataFrame]]) -> None:
        ids = pl.concat(rows["subject_id"] for seeds in fits.values() for rows in seeds)
        self.people = pl.Enum(ids.unique().sort())
        counts = np.random.default_rng(0).poisson(1, (REPLICATES, len(self.people.categories))).astype(np.int8)
        self.counts = np.vstack([np.ones_like(counts[:1]), counts])

    def aurocs(self, rows: pl.DataFrame, model: str) -> np.ndarray:
        """Rows are compared within a date."""
        person = rows["subject_id"].cast(self.people).to_physical().to_numpy()
        scored = Scored(rows["label"].to_numpy(), rows[model].to_numpy(), date=rows["day"].to_numpy())
        return scored.metrics(rows["weight"].to_numpy() * self.counts[:, person])["auroc"]

    def over_seeds(self, seeds: list[pl.DataFrame], models: list[str]) -> Aurocs:
        return {model: np.mean([self.aurocs(rows, model) for rows in seeds], axis=0) for model in models}


def _interval(values: np.ndarray) -> str:
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return f"{values[0]:+.4f} ({low:+.4f} to {high:+.4f})"


def _slope(rows: pl.DataFrame, model: str = "default", within_dates: bool = True) -> tuple[float, float]:
    """And its standard error. Within dates, each has an intercept of its own, as AUROC ignores a date's rate."""
    label, risk, weight = (rows[name].cast(float).to_numpy() for name in ("label", model, "weight"))
    intercepts = rows["day"].to_dummies().to_numpy() if within_dates else np.ones(len(rows))
    design = np.column_stack([logit(risk), intercepts])
    coefficients = fit_logistic(design, label, weight)
    fitted = expit(design @ coefficients)
    information = design.T * (weight * fitted * (1 - fitted)) @ design
    return coefficients[0], np.sqrt(np.linalg.pinv(information)[0, 0])


def _line(aurocs: Aurocs) -> dict[str, str]:
    values = {model: f"{each[0]:.3f}" for model, each in aurocs.items()}
    leads = {f"lead over {model}": aurocs["default"] - each for model, each in aurocs.items() if model != "default"}
    return values | {name: _interval(each) for name, each in leads.items()}


def _print_table(fits: dict[str, list[pl.DataFrame]], aurocs: dict[str, Aurocs]) -> None:
    lines = {
        name: {
            "seeds": len(seeds),
            "events": round(np.mean([rows["label"].sum() for rows in seeds])),
            **_line(aurocs[name]),
            "slope": f"{np.mean([_slope(rows)[0] for rows in seeds]):.2f}",
            "across dates": f"{np.mean([_slope(rows, within_dates=False)[0] for rows in seeds]):.2f}",
            "CPU s": f"{np.mean([rows['fit_seconds'][0] for rows in seeds]):.0f}",
        }
        for name, seeds in fits.items()
    }
    for title, names in MEANS.items():
        if set(names) <= set(aurocs):
            models = aurocs[names[0]]
            lines[title] = _line({model: np.mean([aurocs[name][model] for name in names], axis=0) for model in models})
    print(pd.DataFrame(lines, dtype=object).T.to_string(na_rep=""))


def _members(rows: pl.DataFrame) -> list[str]:
    return [column for column in rows.columns if column.startswith(MEMBER)]


def _lead_over_best_member(rows: pl.DataFrame) -> float:
    label, day, weight = (rows[name].to_numpy() for name in ("label", "day", "weight"))
    default, *members = (
        Scored(label, rows[model].to_numpy(), date=day).metrics(weight)["auroc"]
        for model in ("default", *_members(rows))
    )
    return float(default - max(members))


def _print_single_fits(fits: dict[str, list[pl.DataFrame]]) -> None:
    single = {f"{name}, fit {place}": rows for name, seeds in fits.items() for place, rows in enumerate(seeds)}
    leads = pd.Series({name: _lead_over_best_member(rows) for name, rows in single.items()})
    print(f"Of {len(leads)} fits, the furthest behind their best member:", leads.nsmallest(4).round(4).to_dict())
    slopes = {name: _slope(rows) for name, rows in single.items() if rows["label"].sum() >= EVENTS_FOR_A_SLOPE}
    outside = {
        name: f"{slope:.2f} ± {1.96 * error:.2f}" for name, (slope, error) in slopes.items() if abs(slope - 1) > 0.1
    }
    print(f"Of {len(slopes)} fits with {EVENTS_FOR_A_SLOPE} events, the slopes outside 0.9 to 1.1:", outside)


def _beside_the_default(work: Path, side: str) -> dict[str, list[pl.DataFrame]]:
    """By outcome, for each seed that both have finished. More kinds of event may make more rows eligible."""
    fits = defaultdict(list)
    for name in EVERY_OUTCOME:
        for path in sorted(work.glob(f"default/{name}-*.parquet")):
            if (other := work / side / path.name).exists():
                fits[name].append(
                    pl.read_parquet(path).join(pl.read_parquet(other), ["subject_id", "day"], validate="1:1")
                )
    return fits


def _print_against(model: str, fits: dict[str, list[pl.DataFrame]]) -> None:
    resamples = Resamples(fits)
    _print_table(fits, {name: resamples.over_seeds(seeds, ["default", model]) for name, seeds in fits.items()})


def print_lasso(work: Path) -> None:
    if fits := _beside_the_default(work, "lasso"):
        _print_against("lasso", fits)


def print_accuracy(work: Path) -> None:
    fits = _beside_the_default(work, "counts")
    if not fits:
        return
    resamples = Resamples(fits)
    aurocs = {}
    for name, seeds in fits.items():
        members = resamples.over_seeds(seeds, _members(seeds[0]))
        # It is picked with hindsight, on the test rows.
        best = max(members.values(), key=lambda each: each[0])
        aurocs[name] = resamples.over_seeds(seeds, ["default", "counts"]) | {"best member": best}
    _print_table(fits, aurocs)
    _print_single_fits(fits)


def print_meds_tab(folder: Path) -> None:
    cells = {name: [path.parent for path in sorted(folder.glob(f"{name}-*/{THEIRS}"))] for name in EVERY_OUTCOME}
    paired = {name: list(map(paired_rows, folders)) for name, folders in cells.items() if folders}
    if not paired:
        return
    for split, title in {"test_pre": "Before the change of coding", "test_post": "After it"}.items():
        print(title)
        _print_against(
            "meds_tab", {name: [rows.filter(split=split) for rows in seeds] for name, seeds in paired.items()}
        )


def print_times(folder: Path, timed: str) -> None:
    records = {"stablerisk train": folder / timed / OURS, "MEDS-Tab's tables": folder / "shared" / THEIRS}
    records |= {f"MEDS-Tab's search, {path.parent.name}": path for path in sorted(folder.glob(f"*-*/{THEIRS}"))}
    for name, path in records.items():
        if path.exists():
            print(f"{name}:", {unit: round(value) for unit, value in json.loads(path.read_text()).items()})
