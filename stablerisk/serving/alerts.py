"""What changed, since when, and what to do. The words go on a page, so they give no small count."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from math import hypot, log
from statistics import fmean
from typing import Literal

from stablerisk.serving.volume import VolumeMonth, VolumeTrend
from stablerisk.shared.codes.features import feature_in_words
from stablerisk.shared.privacy import FEWEST_PEOPLE, is_small
from stablerisk.shared.stages.contest import ContestResult
from stablerisk.shared.stages.drift import Change
from stablerisk.shared.stages.evaluation import Estimate
from stablerisk.shared.stages.monitoring import (
    MATERIAL_CHANGE,
    Accuracy,
    GroupHealth,
    Level,
    MonitorResult,
    OutcomeMonth,
    Scores,
)
from stablerisk.shared.wording import group_name

# Each check is made every month for years, and a group's for several groups.
_AUROC_Z = 3.3
_GROUP_Z = 4.0
_AUROC_FALL = 0.05
_USELESS_AUROC = 0.6
_MATERIAL = 1.25
# The usual reading of the population stability index.
_SCORES_MOVED = 0.25
_MORE_UNKNOWN = 0.03
_SAME_DATE_DAYS = 3
_CHANGE_IS_NEWS_FOR = timedelta(days=183)

_FEWER_CLAIMS = "fewer claims"
_TOO_HIGH = "risks too high"
# Outcomes that fall by more than this factor are more likely a fault of the data than good news.
_PLAUSIBLE_FALL = 2
_IF_REAL = "If the change is real and will last, run `acknowledge`."

Kind = Literal["volume", "outcome", "accuracy", "codes", "scores", "group"]


@dataclass(frozen=True)
class Alert:
    kind: Kind
    since: date
    what: str
    action: str
    # Each thing that is amiss, with a positive number that grows as it gets worse.
    sizes: dict[str, float]
    # The as-of date of the look after which someone acknowledged it.
    acknowledged: date | None = None


def _factor(ratio: float) -> float:
    """
    >>> _factor(2), _factor(0.5)
    (2, 2.0)
    """
    return max(ratio, 1 / max(ratio, 0.001))


def _interval(estimate: Estimate) -> str:
    return f"{estimate.value:.2f} ({estimate.low:.2f} to {estimate.high:.2f})"


def lacks_claims(found: list[Alert]) -> bool:
    """Whether claims have fallen, and no one has said that this is as it should be."""
    return any(name.startswith(_FEWER_CLAIMS) for each in found if not each.acknowledged for name in each.sizes)


def puts_data_in_doubt(found: list[Alert]) -> bool:
    falls = [each.sizes.get(_TOO_HIGH, 1) for each in found if not each.acknowledged]
    return lacks_claims(found) or max(falls, default=1) > _PLAUSIBLE_FALL


def _size(month: VolumeMonth) -> str:
    size = "almost none" if is_small(month.count) else f"{month.ratio:.0%} of the usual number"
    return f"{size} in {month.month:%B %Y}"


def _volume_in_words(trend: VolumeTrend) -> str:
    file = trend.name if "." in trend.name else f"the {trend.name} files"
    names = {"file": f"Claims in {file}", "setting": f"Claims for {trend.name} care"}
    said = f"{names.get(trend.by, 'Enrolled members')} were {_size(trend.unusual_run[-1])}"
    last = trend.months[-1]
    if trend.by == "enrolment" or last.is_judged or last.ratio is None:
        return f"{said}."
    return f"{said}, and so far {_size(last)}."


def _volume_size(trend: VolumeTrend, has_fallen: bool) -> tuple[str, float]:
    name = f"{_FEWER_CLAIMS if has_fallen else 'more claims'}: {trend.name}"
    members = f"{'fewer' if has_fallen else 'more'} members"
    return members if trend.by == "enrolment" else name, _factor(trend.unusual_run[-1].ratio or 0)


def of_volume(trends: list[VolumeTrend]) -> Iterator[Alert]:
    """One alert for the falls and one for the rises. A setting that is the whole of a file is not named twice."""
    distinct = [
        each for place, each in enumerate(trends) if all(each.months != other.months for other in trends[:place])
    ]
    for has_fallen in (True, False):
        moved = [
            each for each in distinct if each.unusual_run and ((each.unusual_run[-1].ratio or 0) < 1) == has_fallen
        ]
        action = (
            "Ask the data's supplier whether files are missing or late. Until they arrive, the model takes missing "
            "claims for good health, so do not rely on its scores."
            if has_fallen
            else "Look for files that were loaded twice, for new members or a new feed."
        )
        if moved:
            since = min(each.unusual_run[0].month for each in moved)
            sizes = dict(_volume_size(each, has_fallen) for each in moved)
            yield Alert("volume", since, " ".join(map(_volume_in_words, moved)), f"{action} {_IF_REAL}", sizes)


def level_in_words(level: Level) -> str:
    months = (
        f"From {level.since:%B %Y} to {level.until:%B %Y}" if level.since < level.until else f"In {level.since:%B %Y}"
    )
    if level.people < FEWEST_PEOPLE:
        return f"{months} fewer than {FEWEST_PEOPLE} people had the outcome"
    return f"{months} there were {_interval(level.ratio)} times as many outcomes as the model expects"


def _began(level: Level, months: list[OutcomeMonth], fitted_on: date) -> date:
    """A change may come in several steps, so the months before the last one count while each is clearly off too."""
    since = level.since
    for each in reversed([each for each in months if fitted_on <= each.month < level.since]):
        if not ((each.ratio.high or 0) < 1 if level.ratio.value < 1 else (each.ratio.low or 0) > 1):
            break
        since = each.month
    return since


def _outcome(health: MonitorResult, fitted_on: date, claims_are_missing: bool) -> Iterator[Alert]:
    level = health.level
    if level is None or not (level.is_off or level.needs_repair):
        return
    has_fallen = level.ratio.value < 1
    what = f"{level_in_words(level)}, so its risks {'look too high' if has_fallen else 'are too low'}."
    since = _began(level, health.months, fitted_on)
    what += f" The change began in {since:%B %Y}." if since < level.since else ""
    if has_fallen and (claims_are_missing or not level.needs_repair or _factor(level.ratio.value) > _PLAUSIBLE_FALL):
        action = (
            "Check the data first: missing claims, or a new way of coding the outcome, would explain it. Until then "
            f"`retrain` will not lower the risks. {_IF_REAL}"
        )
    elif level.needs_repair:
        action = "`retrain` resets the level of the risks. Ask whether care, or the coding of the outcome, has changed."
    else:
        action = "Look at these cases. They are too few for `retrain` to reset the level of the risks."
    yield Alert("outcome", since, what, action, _level_size(level.ratio.value))


def _level_size(ratio: float) -> dict[str, float]:
    return {_TOO_HIGH if ratio < 1 else "risks too low": _factor(ratio)}


def after_contest(found: list[Alert], contest: ContestResult, as_of: date, waits: bool) -> list[Alert]:
    """A run that changes the level of the risks says so, even where the outcome test had found nothing amiss.

    `waits` is whether the winner needs approval.
    """
    level = contest.level
    ratio = contest.risk_ratio or (level.ratio.value if level else 1)
    told = any(each.kind == "outcome" for each in found)
    if not contest.winner or not (told and level or _factor(ratio) > MATERIAL_CHANGE):
        return found
    done = "Run `approve` to put the new level in service." if waits else "This run has put the new level in service."
    action = f"{done} Review any fixed cut-off on the risk, and ask whether care or the outcome's coding has changed."
    if told:
        return [replace(each, action=action) if each.kind == "outcome" else each for each in found]
    if contest.risk_ratio is None and level:
        what = f"{level_in_words(level)} from earlier years, so its level was moved to match."
    else:
        what = f"The new model's risks are on average {ratio:.2f} times those of the model that it replaces."
    return [*found, Alert("outcome", level.since if level else as_of, what, action, _level_size(ratio))]


def _accuracy(dates: list[Accuracy]) -> Iterator[Alert]:
    judged = [(each.date, each.auroc) for each in dates if each.auroc]
    if not judged:
        return
    day, latest = judged[-1]
    # Dates share subjects, so the mean of the earlier ones is taken to be only as exact as two of them.
    earlier = [auroc for _, auroc in judged[:-1]] or [latest]
    usual = fmean(each.value for each in earlier)
    error = hypot(latest.error, fmean(each.error for each in earlier) / min(len(earlier), 2) ** 0.5)
    what = f"For the predictions of {day:%B %Y}, the latest whose outcomes are known, the AUROC was {_interval(latest)}"
    is_low = [(each.high or 1) < _USELESS_AUROC or usual - each.value > _AUROC_FALL for _, each in judged]
    if (latest.high or 1) < _USELESS_AUROC:
        what += ": the model ranks patients little better than chance, which is 0.50."
        action = "Stop choosing patients by these scores. Mend any fault in the data, and run `retrain`."
    elif usual - latest.value > max(_AUROC_FALL, _AUROC_Z * error):
        what += f", down from {usual:.2f}: the model ranks patients less well."
        action = "Run `retrain`. If no challenger wins, look for a change in the data at that time."
    else:
        return
    since = _first_of_run([day for day, _ in judged], is_low)
    yield Alert("accuracy", since, what, action, {"pairs ranked wrongly": 1 - latest.value})


def _first_of_run(dates: list[date], is_unusual: list[bool]) -> date:
    usual = [place for place, each in enumerate(is_unusual) if not each]
    return dates[max(usual, default=-1) + 1]


def _after_the_last_usual(dates: list[date], is_unusual: list[bool]) -> date:
    """A date's inputs come from the time before it, and the next date may be a year later."""
    usual = [day + timedelta(days=1) for day, is_off in zip(dates, is_unusual, strict=True) if not is_off]
    return max(usual, default=dates[0])


def _with_a_year_before(dates: list[Scores]) -> list[tuple[Scores, Scores]]:
    """Only like dates are compared: where members join on January 1st, two weeks make another population."""
    return [(now, old) for now in dates for old in dates if abs((now.date - old.date).days - 365) <= _SAME_DATE_DAYS]


def _has_moved(now: Scores, before: Scores) -> bool:
    """Where many people have like scores, a slight move gives a large index, so the risks must have moved as well."""
    ratios = (now.mean / before.mean, now.percentiles[-1] / before.percentiles[-1])
    return (now.shift or 0) > _SCORES_MOVED and not all(1 / _MATERIAL < ratio < _MATERIAL for ratio in ratios)


def _unknown_codes(dates: list[Scores], changes: list[Change], fitted_on: date) -> Iterator[Alert]:
    if not dates:
        return
    latest = dates[-1]
    days = [each.date for each in dates]
    usual = fmean([each.unknown_share for each in dates if each.date <= fitted_on] or [dates[0].unknown_share])
    too_many = [each.unknown_share > max(1.5 * usual, usual + _MORE_UNKNOWN) for each in dates]
    if too_many[-1]:
        what = f"The model does not know {latest.unknown_share:.0%} of recent codes, up from {usual:.0%}."
        action = (
            "Run `drift` to see which codes are new and what they do to the scores. `retrain` promotes a model that "
            "reads them once it does better. If the scores hold up without them, run `acknowledge`."
        )
        earliest = _after_the_last_usual(days, too_many)
        dated = [change.date for change in changes if earliest <= change.date <= _first_of_run(days, too_many)]
        yield Alert("codes", min(dated, default=earliest), what, action, {"unknown codes": latest.unknown_share})


def _scores(dates: list[Scores]) -> Iterator[Alert]:
    pairs = _with_a_year_before(dates)
    moved = [_has_moved(*pair) for pair in pairs]
    if pairs and moved[-1]:
        latest, before = pairs[-1]
        days = [now.date for now, _ in pairs]
        what = (
            f"The spread of scores has changed since {before.date:%B %Y} (stability index {latest.shift:.2f}). "
            f"The mean risk went from {before.mean:.1%} to {latest.mean:.1%}."
        )
        action = "Check whether the members or the files have changed. Review any fixed cut-off on the risk."
        yield Alert(
            "scores", _after_the_last_usual(days, moved), what, action, {"mean": _factor(latest.mean / before.mean)}
        )


def _changes(changes: list[Change], last_day: date) -> Iterator[Alert]:
    for change in changes:
        if change.date > last_day - _CHANGE_IS_NEWS_FOR:
            kinds = f", by a change of {' and '.join(change.kinds)}" if change.kinds else ""
            codes = "; ".join(f"{feature_in_words(code.feature)} {code.change}" for code in change.codes[:3])
            what = f"The mix of codes changed abruptly{kinds}{': ' if codes else ''}{codes}."
            action = (
                "Run `drift` and have a coder read its list. `retrain` can learn a crosswalk for a change of coding."
            )
            yield Alert("codes", change.date, what, action, {"mix of codes": 1})


def _groups(groups: list[GroupHealth]) -> Iterator[Alert]:
    for each in groups:
        change = each.change
        if change and change.high and each.changed_since:
            error = log(change.high / change.value) / 1.96
            if log(change.value) > max(log(_MATERIAL), _GROUP_Z * error):
                name = group_name(each.by, each.group)
                what = f"{name}: outcomes rose to {_interval(change)} times what everyone else's trend would give."
                action = "Recalibration moves all groups alike. Review this group's care and coding."
                yield Alert("group", each.changed_since, what, action, {name: change.value})


def of_model(
    health: MonitorResult, changes: list[Change], fitted_on: date, complete_until: date, claims_are_missing: bool
) -> list[Alert]:
    return [
        *_outcome(health, fitted_on, claims_are_missing),
        *_accuracy(health.accuracy),
        *_unknown_codes(health.scores, changes, fitted_on),
        *_scores(health.scores),
        *_changes(changes, complete_until),
        *_groups(health.groups),
    ]
