"""A simulated world: its conditions, how they are coded before and after the shift, and what they do to risk."""

from dataclasses import dataclass, replace
from functools import cache
from typing import cast

import numpy as np

from stablerisk.shared.codes import icd
from stablerisk.shared.codes.built_in import PAPER_SETS
from stablerisk.simulation.populations import POPULATIONS, Outcome, Population

BACKGROUND_CODES = 4000
CASE_MIXES = 6
# Only a harsh population shift brings members of this one.
NEW_CASE_MIX = CASE_MIXES
# Ellis et al. (2020) saw 16% of diagnostic categories move by a fifth or more in October 2015.
MOVED_SHARE = 0.16
HARSH_MOVED_SHARE = 0.5
# Of the new case mix's passing complaints. In the others, signs make up about a twentieth.
_SIGNS_SHARE = 0.5


@dataclass(frozen=True)
class World:
    """Arrays run over conditions: the population's named ones, the outcomes and their signs, then the background."""

    icd9: np.ndarray
    icd10: np.ndarray
    named: int
    moved_icd10: np.ndarray
    moved_share: np.ndarray
    named_prevalence: np.ndarray
    popularity: np.ndarray
    seasonal: np.ndarray
    # outcome -> [before or after an outcome shift, female or male, condition]
    effects: dict[str, np.ndarray]

    def index(self, code: str) -> int:
        return int(np.flatnonzero(self.icd9 == code)[0])


def _successor(code: str) -> str:
    """An ICD-10 code in the category that the GEM rule picks, so that the change of version alone moves nothing."""
    return next(target for target in icd.gem()[code][0] if target[:3] == icd.to_icd10(code, 3)[0])


def _reserved(version: str) -> tuple[str, ...]:
    """Only the named conditions use these codes. Other built-in sets are not reserved, so adding one moves no world."""
    lists = [cast(list[str], codes.get(version, [])) for codes in PAPER_SETS.values()]
    return tuple(prefix.replace(".", "") for prefixes in lists for prefix in prefixes)


def _background(rng: np.random.Generator, taken: list[str]) -> list[str]:
    """Real codes outside the reserved sets, from as many categories as there are. Pregnancy and birth are left out."""
    icd9 = _reserved("icd9")
    icd10 = (*_reserved("icd10"), *(_successor(code)[:3] for code in taken), "O", "P")
    by_category: dict[str, list[str]] = {}
    for code, lists in icd.gem().items():
        if len(lists) == 1 and not code.startswith(icd9) and not _successor(code).startswith(icd10):
            by_category.setdefault(_successor(code)[:3], []).append(code)
    ranked = [(rank + 3 * rng.random(), code) for codes in by_category.values() for rank, code in enumerate(codes)]
    chosen = [code for _, code in sorted(ranked)[:BACKGROUND_CODES]]
    # External causes of injury are many but rare.
    return sorted(chosen, key=lambda code: rng.random() + 0.3 * code.startswith("E"))


def _movable(icd9: np.ndarray) -> np.ndarray:
    reserved = _reserved("icd9")
    return np.array([not code.startswith(reserved) for code in icd9])


def _moves(rng: np.random.Generator, icd10: np.ndarray, chance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Under a coding shift, a moved condition is written, mostly or always, in another category of its chapter."""
    reserved = _reserved("icd10")
    in_use = set(icd10)
    chapters: dict[str, dict[str, str]] = {}
    for code in icd.descriptions("icd10cm"):
        if not code.startswith(reserved) and code not in in_use:
            chapters.setdefault(code[0], {}).setdefault(code[:3], code)
    moved = icd10.astype(object)
    share = np.zeros(len(icd10))
    for index in np.flatnonzero(rng.random(len(icd10)) < chance):
        others = [code for category, code in chapters[icd10[index][0]].items() if category != icd10[index][:3]]
        moved[index] = rng.choice(others)
        share[index] = min(1.0, rng.uniform(0.5, 1.25))
    return moved.astype(str), share


def _effects(rng: np.random.Generator, outcome: Outcome, codes: list[str], named: int) -> np.ndarray:
    before = np.zeros(len(codes))
    minor = named + rng.choice(300, 60, replace=False)
    before[minor] = rng.normal(0.1, 0.3, len(minor))
    for code, effect in outcome.log_hazard_ratios.items():
        before[codes.index(code)] = effect
    redrawn = (before != 0) & (rng.random(len(codes)) < 1 / 3)
    after = np.where(redrawn, rng.normal(0.2, 0.5, len(codes)), before)
    effects = np.stack([before, after])[:, None, :].repeat(2, axis=1)
    for sex, extra in enumerate((outcome.female_only, outcome.male_only)):
        for code, effect in extra.items():
            effects[:, sex, codes.index(code)] = effect
    return effects


def _with_new_case_mix(rng: np.random.Generator, world: World, population: Population) -> World:
    """Its members have more chronic conditions and other complaints, and often show an outcome's signs without it."""
    popularity = world.popularity.mean(axis=0) * rng.lognormal(0, 1, len(world.icd9))
    signs = [world.index(code) for outcome in population.outcomes for code in outcome.signs]
    popularity[signs] = 0
    popularity *= (1 - _SIGNS_SHARE) / popularity.sum()
    popularity[signs] = _SIGNS_SHARE / len(signs)
    usual = world.named_prevalence.mean(axis=0)
    return replace(
        world,
        popularity=np.vstack([world.popularity, popularity]),
        named_prevalence=np.vstack([world.named_prevalence, 1 - (1 - usual) ** 3]),
    )


def _harsher(rng: np.random.Generator, world: World, population: Population) -> World:
    """The same world before the shift. After it, every named condition has moved and every effect is new."""
    chance = np.where(np.arange(len(world.icd9)) < world.named, 1.0, HARSH_MOVED_SHARE)
    moved_icd10, moved_share = _moves(rng, world.icd10, chance * _movable(world.icd9))
    effects = {
        outcome: np.stack([before, np.where(before != 0, rng.normal(0.2, 0.5, len(world.icd9)), 0)])
        for outcome, (before, _) in world.effects.items()
    }
    changed = replace(world, moved_icd10=moved_icd10, moved_share=moved_share, effects=effects)
    return _with_new_case_mix(rng, changed, population)


@cache
def make_world(population_name: str, number: int, harsh: bool = False) -> World:
    population = POPULATIONS[population_name]
    if harsh:
        return _harsher(np.random.default_rng([number, 2]), make_world(population_name, number), population)
    rng = np.random.default_rng([number, 1])
    named = [*population.conditions, *(code for each in population.outcomes for code in (each.code, *each.signs))]
    codes = named + _background(rng, named)
    icd10 = np.array([_successor(code) for code in codes])

    popularity = np.zeros(len(codes))
    popularity[len(named) :] = 1 / (np.arange(len(codes) - len(named)) + 8) ** 1.25
    # Signs of an outcome also occur without it.
    popularity[[codes.index(code) for outcome in population.outcomes for code in outcome.signs]] = popularity.max() / 4
    by_mix = popularity * rng.lognormal(0, 0.7, (CASE_MIXES, len(codes)))
    prevalence = np.array(list(population.conditions.values()))
    odds = prevalence / np.maximum(1 - prevalence, 1e-9) * rng.lognormal(0, 0.6, (CASE_MIXES, len(prevalence)))

    moved_icd10, moved_share = _moves(rng, icd10, MOVED_SHARE * _movable(np.array(codes)))
    return World(
        icd9=np.array(codes),
        icd10=icd10,
        named=len(named),
        moved_icd10=moved_icd10,
        moved_share=moved_share,
        named_prevalence=odds / (1 + odds),
        popularity=by_mix / by_mix.sum(axis=1, keepdims=True),
        seasonal=np.char.startswith(icd10, "J") & (np.arange(len(codes)) >= len(named)),
        effects={outcome.name: _effects(rng, outcome, codes, len(named)) for outcome in population.outcomes},
    )
