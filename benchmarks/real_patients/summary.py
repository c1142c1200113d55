"""The benchmark's tables, from whatever cells have finished."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.real_patients.against_meds_tab import paired_rows
from benchmarks.real_patients.cells import MEMBER
from benchmarks.real_patients.studies import DEVELOPMENT, OTHER_DATA, REPORTING
from stablerisk.ray_training.evaluation.metrics import Scored, calibration

REPLICATES = 200
# With fewer test events a slope is mostly noise.
EVENTS_FOR_A_SLOPE = 200
GROUPS = {"mean of the reporting outcomes": REPORTING, "mean of the development outcomes": DEVELOPMENT}
GROUPS["mean of all twelve"] = (*REPORTING, *DEVELOPMENT, *OTHER_DATA)


class Resamples:
    """Poisson's bootstrap. A person has the same weights under every outcome and seed, so means get true intervals."""

    def __init__(self, ids: pl.Series) -> None:
        self.people = pl.Enum(ids.unique().sort())
        counts = np.random.default_rng(0).poisson(1, (REPLICATES, len(self.people.categories))).astype(np.int8)
        self.counts = np.vstack([np.ones_like(counts[:1]), counts])

    def aurocs(self, rows: pl.DataFrame, model: str) -> np.ndarray:
        """Of the rows as they are, and then of each resample. Rows are compared within a date."""
        person = rows["subject_id"].cast(self.people).to_physical().to_numpy()
        scored = Scored(rows["label"].cast(float).to_numpy(), rows[model].to_numpy(), date=rows["day"].to_numpy())
        weight = rows["weight"].to_numpy()
        auroc = scored.within_dates.auroc if scored.within_dates else lambda each: scored.metrics(each)["auroc"]
        return np.array([auroc(weight * counts[person]) for counts in self.counts])


def _interval(values: np.ndarray) -> str:
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return f"{values[0]:+.3f} ({low:+.3f} to {high:+.3f})"


def _slope(rows: pl.DataFrame, model: str = "default") -> float:
    columns = (rows[name].cast(float).to_numpy() for name in ("label", model, "weight"))
    return calibration(*columns)["calibration_slope"]


def _line(aurocs: dict[str, np.ndarray]) -> dict[str, str]:
    return {
        "default": f"{aurocs['default'][0]:.3f}",
        "counts": f"{aurocs['counts'][0]:.3f}",
        "lead over counts": _interval(aurocs["default"] - aurocs["counts"]),
        "lead over best member": _interval(aurocs["default"] - aurocs["best"]),
    }


def print_accuracy(folder: Path) -> None:
    cells = {
        name: [pl.read_parquet(path) for path in sorted(folder.glob(f"{name}-*.parquet"))]
        for name in GROUPS["mean of all twelve"]
    }
    cells = {name: seeds for name, seeds in cells.items() if seeds}
    if not cells:
        return
    resamples = Resamples(pl.concat(rows["subject_id"] for seeds in cells.values() for rows in seeds))
    aurocs = {}
    lines = {}
    slopes = []
    leads = []
    for name, seeds in cells.items():
        members = [column for column in seeds[0].columns if column.startswith(MEMBER)]
        by_seed = {
            model: np.array([resamples.aurocs(rows, model) for rows in seeds])
            for model in ("default", "counts", *members)
        }
        found = {model: each.mean(axis=0) for model, each in by_seed.items()}
        # The best member is picked with hindsight, on the test rows.
        best = max(members, key=lambda member: found[member][0])
        aurocs[name] = found | {"best": found[best]}
        leads += list(by_seed["default"][:, 0] - np.max([by_seed[member][:, 0] for member in members], axis=0))
        slopes += [_slope(rows) for rows in seeds if rows["label"].sum() >= EVENTS_FOR_A_SLOPE]
        lines[name] = {
            "seeds": len(seeds),
            "events": round(np.mean([rows["label"].sum() for rows in seeds])),
            **_line(aurocs[name]),
            "best member": best.removeprefix(MEMBER),
            "slope": f"{np.mean([_slope(rows) for rows in seeds]):.2f}",
            "CPU s": f"{np.mean([rows['fit_seconds'][0] for rows in seeds]):.0f}",
        }
    for title, names in GROUPS.items():
        if set(names) <= set(aurocs):
            models = ("default", "counts", "best")
            lines[title] = _line({model: np.mean([aurocs[name][model] for name in names], axis=0) for model in models})
    print(pd.DataFrame(lines, dtype=object).T.to_string(na_rep=""))
    behind = sum(lead < -0.005 for lead in leads)
    print(f"Cells over 0.005 below their own best member: {behind} of {len(leads)}; worst {min(leads):+.3f}")
    inside = sum(0.9 <= slope <= 1.1 for slope in slopes)
    print(
        f"Slopes from 0.9 to 1.1, of cells with {EVENTS_FOR_A_SLOPE} events: {inside} of {len(slopes)}",
        np.sort(slopes).round(2),
    )


def print_meds_tab(folder: Path) -> None:
    for cell in sorted(path.parent for path in folder.glob("*/theirs.json") if path.with_name("ours.parquet").exists()):
        paired = paired_rows(cell).with_columns(day=pl.col("prediction_date").cast(pl.Int32))
        resamples = Resamples(paired["subject_id"])
        for (split,), rows in paired.sort("split", descending=True).group_by("split", maintain_order=True):
            ours, theirs = (resamples.aurocs(rows, model) for model in ("default", "meds_tab"))
            print(
                f"{cell.name} {split}: {len(rows):,} rows, {rows['label'].sum():,} events; default {ours[0]:.3f}, "
                f"MEDS-Tab {theirs[0]:.3f}, lead {_interval(ours - theirs)}; "
                f"slopes {_slope(rows):.2f} and {_slope(rows, 'meds_tab'):.2f}"
            )
        for side in ("ours", "theirs"):
            print(
                f"{cell.name} {side}:",
                {unit: round(value) for unit, value in json.loads((cell / f"{side}.json").read_text()).items()},
            )
