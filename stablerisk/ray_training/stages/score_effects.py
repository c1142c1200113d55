"""The score effects stage: a stored model's scores before and after each change in the codes, shard by shard."""

from datetime import date
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from upath import UPath

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.data.loading import load_rows
from stablerisk.ray_training.evaluation import attribution
from stablerisk.ray_training.model import Model
from stablerisk.ray_training.model_folder import load_model
from stablerisk.ray_training.monitoring.tally import BIN_WIDTH
from stablerisk.ray_training.stages.scoring import Mapper, shard_count
from stablerisk.shared.days import day_number
from stablerisk.shared.jobs import Job
from stablerisk.shared.privacy import FEWEST_PEOPLE, is_small
from stablerisk.shared.stages.monitoring import RECENT_DAYS
from stablerisk.shared.stages.score_effects import (
    Probe,
    ScoreEffect,
    ScoreEffectsRequest,
    ScoreEffectsResult,
    ScoreStep,
)

# Of one code, in one shard.
_MOST_HOLDERS = 200

# Sums by day and bin of risk, and by change and code.
Sums = tuple[pd.DataFrame, pd.DataFrame]


def _up_to(rows: Rows, day: date, period_days: int) -> Rows:
    """A person's latest row, so that counts of rows are counts of people."""
    within = rows.where(rows.table.day.between(day_number(day) - period_days, day_number(day), "right"))
    return within.where(~within.table.subject_id.duplicated(keep="last"))


def _by_bin(model: Model, rows: Rows, day: date) -> pd.DataFrame:
    logits = model.logits(rows).astype(float) if len(rows) else np.empty(0)
    unknown, codes = model.vocabulary.unknown_by_row(rows, RECENT_DAYS).T
    columns = {"people": 1, "risk": expit(logits), "unknown": unknown, "codes": codes}
    table = pd.DataFrame(columns).assign(day=day, bin=np.round(logits / BIN_WIDTH))
    return table.groupby(["day", "bin"]).sum()


def _by_code(model: Model, rows: Rows, probe: Probe) -> list[tuple[date, str, int, float]]:
    examples = model.vocabulary.encode(rows)
    found = []
    for token, feature in enumerate(model.vocabulary.tokens):
        if feature in probe.features:
            holders = examples.counts[:, [token]].nonzero()[0]
            holders = holders[~rows.table.subject_id.iloc[holders].duplicated()][:_MOST_HOLDERS]
            total = attribution.of_token(model, examples.take(holders), token).sum() if len(holders) else 0.0
            found.append((probe.change, feature, len(holders), total))
    return found


def _sum_shard(
    request: ScoreEffectsRequest, workspace: UPath, trusted: tuple[str, ...], shards: int, shard: int
) -> Sums:
    model = load_model(workspace / request.model, trusted)
    reads_care = model.vocabulary.features.reads_care
    rows = load_rows(workspace, request.cohort, shard, shards, split_only=False, with_care=reads_care)
    on_day = {day: _up_to(rows, day, request.period_days) for probe in request.probes for day in probe.days}
    by_code = [
        line for probe in request.probes for line in _by_code(model, on_day[probe.after] + on_day[probe.before], probe)
    ]
    return (
        pd.concat([_by_bin(model, each, day) for day, each in on_day.items()]),
        pd.DataFrame(by_code, columns=["change", "feature", "people", "total"]).set_index(["change", "feature"]),
    )


def _step(by_bin: pd.DataFrame, before: date, after: date, capacity: float) -> ScoreStep | None:
    old, new = (by_bin[by_bin.index.get_level_values("day") == day].droplevel("day") for day in (before, after))
    if min(old.people.sum(), new.people.sum()) < FEWEST_PEOPLE:
        return None
    cutoff = np.quantile(old.index, 1 - capacity, weights=old.people, method="inverted_cdf")
    if is_small(*(sums.people[sums.index >= cutoff].sum() for sums in (old, new))):
        return None
    figures = {}
    for side, sums in {"before": old, "after": new}.items():
        figures[f"mean_{side}"] = sums.risk.sum() / sums.people.sum()
        figures[f"flagged_{side}"] = sums.people[sums.index >= cutoff].sum() / sums.people.sum()
        figures[f"unknown_{side}"] = sums.unknown.sum() / max(sums.codes.sum(), 1)
    return ScoreStep(before=before, after=after, **figures)


def _effect(probe: Probe, by_bin: pd.DataFrame, by_code: pd.DataFrame, capacity: float) -> ScoreEffect:
    codes = by_code.reset_index()
    codes = codes[(codes.change == probe.change) & (codes.people >= FEWEST_PEOPLE)]
    return ScoreEffect(
        change=probe.change,
        step=_step(by_bin, probe.before, probe.after, capacity),
        a_year_earlier=_step(by_bin, probe.usual_before, probe.usual_after, capacity),
        odds_ratios={code.feature: np.exp(code.total / code.people) for code in codes.itertuples()},
    )


def run(job: Job[ScoreEffectsRequest], each: Mapper = map) -> ScoreEffectsResult:
    request = job.request
    shards = shard_count(job, request.cohort, request.rows)
    job.progress("scoring around each change")
    sums = each(partial(_sum_shard, request, job.workspace, job.trusted, shards), list(range(shards)))
    by_bin, by_code = (pd.concat(tables).groupby(level=[0, 1]).sum() for tables in zip(*sums, strict=True))
    return ScoreEffectsResult(effects=[_effect(probe, by_bin, by_code, request.capacity) for probe in request.probes])
