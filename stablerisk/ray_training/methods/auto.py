"""Try the remedies that the available labels allow, each on top of those kept so far. No change wins ties."""

from dataclasses import dataclass, field, replace

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.paired import improvement_z, labelled
from stablerisk.ray_training.fitting.recalibration import recalibrate
from stablerisk.ray_training.fitting.shift import distribution, gap
from stablerisk.ray_training.fitting.store import Cache
from stablerisk.ray_training.fitting.task import Fitted, Task
from stablerisk.ray_training.methods import balance
from stablerisk.shared.stages.training import AutoChoice, AutoStep

# Labels choose only if the held-out rows have this many of the rarer class.
ENOUGH_LABELS = 30
# A remedy must lower the log loss by this many standard errors. Weights must do more, since they throw rows away.
CLEAR_GAIN = 1.0
CLEAR_GAIN_OF_WEIGHTS = 2.0
# The label-free rule: a crosswalk must close this share of the code gap.
CLEAR_CLOSURE = 0.01


@dataclass
class _Search:
    task: Task
    best: Fitted
    steps: list[AutoStep] = field(default_factory=list)

    def record(self, remedy: str, kept: bool, why: str) -> bool:
        self.steps.append(AutoStep(remedy=remedy, kept=bool(kept), why=why))
        return kept

    def challenge(self, remedy: str, candidate: Fitted, rows: Rows, least: float = CLEAR_GAIN) -> bool:
        z = improvement_z(rows, self.best.model.logits(rows), candidate.model.logits(rows), self.task.group)
        why = f"log loss on held-out post-shift patients {'fell' if z > 0 else 'rose'} by {abs(z):.1f} standard errors"
        if z > least:
            self.best = candidate
        return self.record(remedy, z > least, why)


def _gap_closed(task: Task) -> float:
    """Of the distance from the training codes to those written since the change."""
    view = task.shift
    crosswalk = task.crosswalk
    assert crosswalk is not None
    later = ((task.adapt + task.held_out).times_used() > 0) * (view.histories.days >= crosswalk.day)
    before = distribution(view.counts(view.train), task.group) ** 0.5
    plain, mapped = (
        distribution(visits[later], task.group) ** 0.5 for visits in (view.visits, view.through(crosswalk).visits)
    )
    return 1 - gap(before, mapped) / max(gap(before, plain), 1e-300)


def _start(task: Task) -> _Search:
    """From the plain model, or from the one with the crosswalk if that clearly helps. This needs no labels."""
    moves = len(task.crosswalk.moves) if task.crosswalk else 0
    closed = _gap_closed(task) if moves else 0.0
    crosswalk = task.crosswalk if closed > CLEAR_CLOSURE else None
    search = _Search(task, task.fit("crosswalk" if crosswalk else "none", task.train, task.valid, crosswalk))
    why = (
        f"its {moves} moves close {closed:.0%} of the gap between old and new codes"
        if moves
        else "no code was found to have moved"
    )
    search.record("crosswalk", bool(crosswalk), why)
    return search


def _try_pooling_and_balancing(search: _Search, held_out: Rows) -> None:
    task = search.task
    crosswalk = search.best.model.vocabulary.crosswalk
    pooled = task.fit("auto pooled", task.train + task.adapt, task.valid, crosswalk)
    is_pooled = search.challenge("pooled", pooled, held_out)
    train, valid, weighting = balance.learn_weights(replace(task, _view=task.shift.through(crosswalk), cache=Cache()))
    if weighting.why_equal:
        search.record("balance", False, weighting.why_equal)
        return
    weighted = task.fit("auto balance", train + task.adapt if is_pooled else train, valid, crosswalk)
    search.challenge("balance", replace(weighted, weighting=weighting), held_out, CLEAR_GAIN_OF_WEIGHTS)


def fit(task: Task) -> Fitted:
    if not task.group.sum(len(task.held_out)) or not task.group.sum(len(task.adapt)):
        choice = AutoChoice(chosen="none", why="there are no post-shift rows to adapt to")
        return replace(task.fit("none", task.train, task.valid), auto=choice)
    search = _start(task)
    held_out = labelled(task.held_out)
    has_labels = task.rarer_class(held_out) >= ENOUGH_LABELS
    if has_labels:
        _try_pooling_and_balancing(search, held_out)
    else:
        search.record("pooled, balance", False, f"fewer than {ENOUGH_LABELS} held-out post-shift events have matured")
    if has_labels and not task.group.sum((search.best.train["split"] == "adapt").sum()):
        model, how = recalibrate(search.best.model, labelled(task.train + task.valid + task.adapt), task.group)
        search.challenge("recalibrate", replace(search.best, model=model, recalibration=how), held_out)

    kept = [step for step in search.steps if step.kept]
    why = "; ".join(f"{step.remedy}: {step.why}" for step in kept) or "no remedy was clearly better"
    chosen = " + ".join(step.remedy for step in kept) or "none"
    return replace(search.best, auto=AutoChoice(chosen=chosen, why=why, steps=search.steps))
