"""A cohort's first pass over a bucket: its eligible rows, and the counts that weights and the report need."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np
import polars as pl

from stablerisk.shared.hashing import bucket_of
from stablerisk.shared.ragged import days_of, owners_of, starts_of_runs
from stablerisk.shared.stages.cohort import Balance
from stablerisk.shared.storage.buckets import Bucket, Wanted
from stablerisk.shared.study.model import FITTING_BELOW
from stablerisk.shared.study.rules import leaves
from stablerisk.spark_jobs.cluster import SUMMARY, Counts, Parcel, packed, split_by, unpacked
from stablerisk.spark_jobs.cohort import censoring, silence
from stablerisk.spark_jobs.cohort.designs.base import Design
from stablerisk.spark_jobs.cohort.eligibility import Attrition
from stablerisk.spark_jobs.cohort.matches import MatchFinder, Selections, columns_needed
from stablerisk.spark_jobs.cohort.timelines import Periods, Timelines, Visits, as_dates

VERSIONS: Final = ("icd9", "icd10", "other")


@dataclass(frozen=True)
class CodeFacts:
    """What the driver has worked out about each code id."""

    selections: Selections
    is_input: np.ndarray
    # A birth, say, shows no care.
    is_left_out: np.ndarray
    # A place in VERSIONS. There is one more entry, at -1, for a match without a code.
    version: np.ndarray


@dataclass(frozen=True)
class Chosen:
    attrition: Attrition
    endings: dict[str, Counts]
    # Subjects by the rule's place among the cohort's rules, `year` and `version`.
    rule_matches: Counts | None
    cases: int


@dataclass(frozen=True)
class Matched:
    rows: int
    cases: int
    balance: list[Balance]


def read_timelines(design: Design, codes: CodeFacts, bucket: Bucket) -> Timelines:
    subjects = bucket.read("subjects", ["subject_id", "sex", "birth_date", "death_date", "first_event", "last_event"])
    columns = columns_needed(rule for _, rule in design.cohort.rules)
    events = bucket.events(subjects["subject_id"], columns, Wanted())
    code_ids = events["code_id"].to_numpy()
    place = pl.col("subject_id").cast(pl.Enum(subjects["subject_id"])).to_physical().alias("subject")
    spells = bucket.read("follow_up").with_columns(place)
    gaps = spells.filter(pl.col("gaps").list.len() > 0).select("subject", "gaps").explode("gaps").unnest("gaps")
    days = events.select("subject", "day", "known")
    return Timelines(
        subjects=subjects,
        events=days.filter(~codes.is_left_out[code_ids]) if codes.is_left_out.any() else days,
        visits=Visits.of(days.filter(codes.is_input[code_ids])),
        spells=Periods.of(spells),
        gaps=Periods.of(gaps),
        finder=MatchFinder(events, subjects, codes.selections),
        span=design.request.span,
        as_of=design.request.as_of,
        leaving=design.leaving,
    )


def count_silences(design: Design, codes: CodeFacts, bucket: Bucket) -> dict[int, Counts]:
    """For each day on which the records are read. No tested subject is counted, so none shapes a fitted one's label."""
    timelines = read_timelines(design, codes, bucket)
    fitting = np.flatnonzero(design.subject_hashes(timelines) < FITTING_BELOW)
    readings = [timelines, timelines.as_known_on(design.fit_until)] if design.fit_until else [timelines]
    return {
        each.known_by: silence.count_silences(each.silences().filter(pl.col("subject").is_in(fitting)))
        for each in readings
    }


def _rule_matches(design: Design, codes: CodeFacts, timelines: Timelines) -> Counts | None:
    found = []
    for number, (_, rule) in enumerate(design.cohort.rules):
        seen = []
        for matches in map(timelines.finder.of, leaves(rule)):
            is_known = matches.known <= timelines.known_by
            keys = matches.keys[is_known]
            year = as_dates(days_of(keys)).dt.year().to_numpy()
            packed_facts = (owners_of(keys) << 16) + (year << 2) + codes.version[matches.code_id[is_known]]
            seen.append(packed_facts[starts_of_runs(packed_facts)])
        distinct = np.unique(np.concatenate(seen))
        found.append(
            pl.DataFrame({"year": (distinct & 0xFFFF) >> 2, "version": distinct & 3}).with_columns(rule=number)
        )
    return Counts.of(pl.concat(found), ["rule", "year", "version"]) if found else None


def choose_rows(
    design: Design, codes: CodeFacts, matchers: int, bucket: Bucket, given: pl.DataFrame | None = None
) -> Iterator[Parcel]:
    """Rows that are to be matched go to one of `matchers` tasks by their stratum, and others stay with their bucket."""
    timelines = read_timelines(design, codes, bucket)
    funnel = design.rows(timelines, given)
    rows = funnel.rows.with_columns(timelines.subjects["subject_id"].gather(funnel["subject"]), bucket=bucket.number)
    chosen = Chosen(
        attrition=funnel.attrition,
        endings=censoring.count_endings(rows),
        rule_matches=_rule_matches(design, codes, timelines),
        cases=int(rows["label"].sum()) if design.is_matched else 0,
    )
    yield SUMMARY, chosen
    if design.is_matched:
        yield from split_by(rows, pl.Series(bucket_of(rows["stratum"].cast(pl.String), matchers)))
    elif len(rows):
        yield bucket.number, packed(rows)


def match_rows(design: Design, _: int, parcels: list[bytes]) -> Iterator[Parcel]:
    """The matched rows of some strata go back to their buckets."""
    if parcels:
        rows, balance = design.match(unpacked(parcels))
        yield SUMMARY, Matched(len(rows), int(rows["label"].sum()), balance)
        yield from split_by(rows, rows["bucket"])
