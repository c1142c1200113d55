"""The tables that the report, the card and the recipes share, in a reader's words and with small counts hidden."""

import re
from itertools import pairwise

import pandas as pd

from stablerisk.reporting import small_counts
from stablerisk.reporting.figures import MINOR_METRICS
from stablerisk.reporting.small_counts import Counts
from stablerisk.shared.privacy import is_small
from stablerisk.shared.stages.cohort import CohortResult, RuleMatches
from stablerisk.shared.study.model import Study
from stablerisk.shared.study.sentences import name_in_words
from stablerisk.shared.wording import capitalised, group_name, split_title

_VERSIONS = {"icd9": "ICD-9", "icd10": "ICD-10", "other": "Other"}
_ROLES = {"require": "required", "exclude": "excluded", "exclude_ever": "excluded ever"}
_MOST_YEARS = 12
_SPLITS = ("train", "valid", "test_pre", "adapt", "test_post")
_HEADINGS = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "_mean": ", mean",
    "_sd": ", sd",
    "_low": ", low",
    "_high": ", high",
    "bootstrap_": "resampled ",
    "t_test_p": "p, t test",
    "wilcoxon_p": "p, Wilcoxon",
    "_": " ",
}


def split_titles(cohort: CohortResult, study: Study) -> dict[str, str]:
    has_shift = study.dated_shift is not None
    return {name: capitalised(split_title(name, cohort.splits, has_shift)) for name in _SPLITS if name in cohort.splits}


def _heading(column: object) -> str:
    words = re.sub("|".join(_HEADINGS), lambda found: _HEADINGS[found[0]], str(column))
    return words if re.match(r"p\b", words) else capitalised(words)


def _cell(column: object, value: object) -> object:
    if not isinstance(value, str):
        return value
    if column == "tested on" and "=" in value:
        return group_name(*value.split("=", 1))
    if column == "outcome":
        return name_in_words(value)
    return split_title(value) if value in _SPLITS else value


def in_words(table: pd.DataFrame) -> pd.DataFrame:
    """For a page. The CSV file beside it keeps the names that programs use."""
    return pd.DataFrame({_heading(name): [_cell(name, value) for value in table[name]] for name in table}, dtype=object)


def with_main_metrics(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    """A comparison's table, less the metrics that are left to its CSV file."""
    others = tuple(name for name in MINOR_METRICS if name != metric)
    return table[[column for column in table if not str(column).startswith(others)]]


def text_columns(table: pd.DataFrame) -> list[bool]:
    """Whether each column holds words, which are set to the left, or figures."""
    figure = re.compile(r"([-+<–]|about |hidden|nan|None|\d|$)")
    return [not all(figure.match(str(value)) for value in table[name]) for name in table]


def attrition_table(cohort: CohortResult) -> pd.DataFrame:
    show = small_counts.of_attrition(cohort)
    left = {"Rows": [step.rows for step in cohort.attrition], "Subjects": [step.subjects for step in cohort.attrition]}
    if left["Rows"] == left["Subjects"]:
        del left["Rows"]
    table = {"Rule": [capitalised(step.step) for step in cohort.attrition]}
    for name, counts in left.items():
        table[f"{name} left"] = [show(count) for count in counts]
        table[f"{name} removed"] = ["", *(show(before - after) for before, after in pairwise(counts))]
    return pd.DataFrame(table)


def rule_table(rules: list[RuleMatches]) -> pd.DataFrame:
    """A row for each year, and a column for each rule and ICD version. Its cells overlap, so they have no total."""
    show = Counts()
    years = sorted({cell.year for rule in rules for cell in rule.by_year if not is_small(cell.subjects)})
    years = years[-_MOST_YEARS:]
    columns = {"Year": [str(year) for year in years]}
    for rule in rules:
        subjects: dict[tuple[str, int], int] = {(cell.version, cell.year): cell.subjects for cell in rule.by_year}
        versions = [version for version in _VERSIONS if any(cell.version == version for cell in rule.by_year)]
        for version in versions or [""]:
            title = capitalised(f"{_ROLES.get(rule.role, rule.role)}: {name_in_words(rule.name)}")
            heading = f"{title}, {_VERSIONS[version]}" if version in ("icd9", "icd10") or versions[1:] else title
            columns[heading] = [show(subjects.get((version, year), 0)) for year in years]
    return pd.DataFrame(columns)
