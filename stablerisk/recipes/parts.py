"""A recipe is a table of parts. A part names the fits that it needs, and makes tables and findings from them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import TypeVar

import pandas as pd

from stablerisk.pipeline.grid import Variant, fit_grid
from stablerisk.pipeline.stages import Pipeline
from stablerisk.reporting.pages import Exhibit
from stablerisk.shared.errors import InputError
from stablerisk.shared.study.file import with_overrides
from stablerisk.shared.study.model import Compare, Study

Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class Finding:
    """One of a paper's figures, and the same figure from this run's data."""

    figure: str
    published: str
    ours: str


Shown = Iterator[Finding | Exhibit]


@dataclass(frozen=True)
class Part:
    show: Callable[[Pipeline, pd.DataFrame], Shown]
    variants: Callable[[Pipeline], list[Variant]] = lambda _: []


def chosen(parts: Mapping[str, Part], names: Sequence[str]) -> dict[str, Part]:
    """In the recipe's order. No name means every part."""
    for name in names:
        if name not in parts:
            raise InputError(f"This recipe has no part '{name}'. Its parts are {', '.join(parts)}.")
    return {name: part for name, part in parts.items() if name in names or not names}


def grid_of(study: Study) -> Compare:
    """An axis that the study's `compare` states takes the place of the paper's."""
    return study.compare or Compare()


def levels(study: Study, key: str, published: Sequence[Number]) -> list[Number]:
    """The numbers that `compare.vary` gives a key, or else the paper's. They are text until a study reads them."""
    stated = grid_of(study).vary.get(key, published)
    numbers = {attrgetter(key)(with_overrides(study, {key: each})) for each in stated}
    if None in numbers:
        raise InputError(f"compare.vary: this recipe takes only numbers for {key}.")
    return sorted(numbers)


def _scope(parts: Mapping[str, Part], grids: list[pd.DataFrame], seeds: tuple[int, ...], study: Study) -> str:
    folds = f" Each fit was repeated in {study.cohort.folds} folds." if study.cohort.folds else ""
    backbones = dict.fromkeys(
        member.backbone for fits in grids for fit in fits.itertuples() for member in fit.result.procedure.members
    )
    fitted = f" Models: {', '.join(backbones)}, with {study.train.hidden} units in a network." if backbones else ""
    return (
        f"Parts run: {', '.join(parts)}. Seeds: {len(seeds)}.{folds}{fitted} Each 95% interval comes from resampling "
        "the test patients, paired between the models compared, and the seeds if there are several. The published "
        "figures are of the paper's own data and whole grid, so compare directions and not sizes."
    )


def run(pipeline: Pipeline, parts: Mapping[str, Part], seeds: tuple[int, ...]) -> tuple[list[Finding], list[Exhibit]]:
    """The findings, and the page's exhibits, of which the first is the table of findings."""
    variants = [part.variants(pipeline) for part in parts.values()]
    # All in one job, so that a cluster is not idle at the end of each part.
    fit_grid(pipeline, [variant for each in variants for variant in each], seeds)
    grids = [fit_grid(pipeline, each, seeds) for each in variants]
    shown = [each for part, fits in zip(parts.values(), grids, strict=True) for each in part.show(pipeline, fits)]
    findings = [each for each in shown if isinstance(each, Finding)]
    scope = _scope(parts, grids, seeds, pipeline.study)
    summary = Exhibit("Findings. Published and ours", scope, pd.DataFrame(findings) if findings else None)
    return findings, [summary, *(each for each in shown if isinstance(each, Exhibit))]
