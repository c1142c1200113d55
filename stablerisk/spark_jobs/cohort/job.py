"""The cohort stage. Each bucket chooses its rows; Spark matches them and adds up counts; each bucket writes its own."""

from functools import partial

import numpy as np
import polars as pl

from stablerisk.shared.jobs import Job
from stablerisk.shared.stages.cohort import (
    AttritionStep,
    CohortRequest,
    CohortResult,
    Matching,
    RuleMatches,
    SplitCounts,
    YearMatches,
)
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.buckets import Bucket, list_buckets, read_codes
from stablerisk.shared.study.cohort import Cohort, Table
from stablerisk.shared.study.rules import CodeSet, LabRule, leaves
from stablerisk.spark_jobs.cluster import Cluster, Counts, Shuffle
from stablerisk.spark_jobs.cohort import censoring, choosing, outcome_rates, own_rows, writing
from stablerisk.spark_jobs.cohort.designs import DESIGNS
from stablerisk.spark_jobs.cohort.designs.base import Design
from stablerisk.spark_jobs.cohort.eligibility import name_of
from stablerisk.spark_jobs.cohort.silence import Leaving, LeavingCurves
from stablerisk.spark_jobs.cohort.splits import SPLITS
from stablerisk.spark_jobs.features import feature_lookup

_VERSION_OF_SYSTEM = {"icd9cm": 0, "icd9proc": 0, "icd10cm": 1, "icd10pcs": 1}
# A matched design has one row a subject, so a task can match the rows of many buckets.
_BUCKETS_A_MATCHER = 16


def _code_facts(codes: pl.DataFrame, request: CohortRequest) -> choosing.CodeFacts:
    every_leaf = {leaf for _, rule in request.cohort.rules for leaf in leaves(rule)}
    versions = codes["system"].replace_strict(_VERSION_OF_SYSTEM, default=2, return_dtype=pl.Int8)
    return choosing.CodeFacts(
        selections={leaf: leaf.selects(codes) for leaf in every_leaf if isinstance(leaf, CodeSet | LabRule)},
        is_input=codes["kind"].is_in(request.kinds).to_numpy(),
        is_left_out=(codes["kind"].is_in(["demographic", "adjustment"]) & (codes["events"] > 0)).to_numpy(),
        version=np.append(versions.to_numpy(), np.int8(2)),
    )


def _choose(cluster: Cluster, design: Design, codes: choosing.CodeFacts, buckets: list[Bucket]) -> Shuffle:
    receivers = len(buckets) // _BUCKETS_A_MATCHER + 1 if design.is_matched else len(buckets)
    choose = partial(choosing.choose_rows, design, codes, receivers)
    if not isinstance(design.cohort.design, Table):
        return cluster.shuffle(buckets, choose, receivers)
    send = partial(own_rows.send_to_buckets, len(buckets), design.cohort.outcome is None)
    given = cluster.shuffle(own_rows.files_of(design.cohort.design), send, len(buckets))
    return given.send_on(lambda number, parcels: choose(buckets[number], own_rows.received(parcels)), receivers)


def _rule_matches(counts: Counts | None, cohort: Cohort) -> list[RuleMatches]:
    found = []
    for number, (role, rule) in enumerate(cohort.rules):
        assert counts is not None
        rows = counts.table.filter(rule=number).sort("year", "version").select("year", "version", "count").iter_rows()
        years = [YearMatches(year=year, version=choosing.VERSIONS[version], subjects=n) for year, version, n in rows]
        found.append(RuleMatches(role=role, name=name_of(rule), by_year=years))
    return found


def _code_distributions(by_split: dict[str, np.ndarray], codes: pl.DataFrame, request: CohortRequest) -> pl.DataFrame:
    """For each split, each feature's count and share in its rows' histories."""
    found = [pl.DataFrame(schema={"split": pl.String, "feature": pl.String, "count": pl.Int64})]
    if by_split:
        lookup = feature_lookup(codes, request.kinds, request.code_length)
        for split, counts in by_split.items():
            found.append(lookup.select(split=pl.lit(split), feature="feature", count=counts[lookup["code_id"]]))
    counted = pl.concat(found).filter(pl.col("count") > 0).group_by("split", "feature").sum().sort("split", "feature")
    return counted.with_columns(share=pl.col("count") / pl.col("count").sum().over("split"))


def run(cluster: Cluster, job: Job[CohortRequest]) -> CohortResult:
    request = job.request
    design = DESIGNS[request.cohort.design.kind](request)
    data = job.workspace / request.data.folder
    buckets = list_buckets(request.data.buckets, [data / name for name in ("events", "subjects", "follow_up")])
    codes = read_codes(data)
    facts = _code_facts(codes, request)

    job.progress("applying the cohort rules", 0, 2)
    if design.reads_silence:
        silences = cluster.add_up(buckets, partial(choosing.count_silences, design, facts))
        design.leaving = Leaving({day: LeavingCurves.of(counts) for day, counts in silences.items()}, request.seed)
    rows = _choose(cluster, design, facts, buckets)
    chosen: choosing.Chosen = rows.summary()
    attrition = [
        AttritionStep(step=label, rows=counts[0], subjects=counts[1]) for (_, label), counts in chosen.attrition.items()
    ]
    matching = None
    if design.is_matched:
        rows = rows.send_on(partial(choosing.match_rows, design), len(buckets))
        matched: choosing.Matched = rows.summary() or choosing.Matched(0, 0, [])
        attrition.append(AttritionStep(step="matched", rows=matched.rows, subjects=matched.rows))
        without_control = chosen.cases - matched.cases
        matching = Matching(cases=chosen.cases, cases_without_control=without_control, balance=matched.balance)

    job.progress("writing the cohort", 1, 2)
    weights = {prefix: censoring.weights_by_day(endings) for prefix, endings in chosen.endings.items()}
    plan = writing.Plan(design, buckets, job.out / "cohort", weights, facts.is_input)
    written = rows.gather(partial(writing.write_rows, plan))
    tables.commit_files(plan.table, writing.COHORT, written.files)
    tables.write_table(job.out / "code_counts", _code_distributions(written.codes or {}, codes, request).to_arrow())
    by_split = written.splits.table.rows_by_key("split", named=True, unique=True) if written.splits else {}
    return CohortResult(
        attrition=attrition,
        splits={name: SplitCounts(**by_split[name]) for name in SPLITS if name in by_split},
        matching=matching,
        rule_matches=_rule_matches(chosen.rule_matches, request.cohort),
        outcome_rates=outcome_rates.summarise(written.rates, request.cohort) if written.rates else None,
        judged_from=design.judged_from,
    )
