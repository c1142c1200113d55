"""The tables that the report, the card and the recipes share, with their small counts hidden."""

from itertools import pairwise

import pandas as pd

from stablerisk.reporting import small_counts
from stablerisk.reporting.small_counts import Counts
from stablerisk.shared.stages.cohort import CohortResult, RuleMatches

_VERSIONS = {"icd9": "ICD-9", "icd10": "ICD-10", "other": "Other"}


def attrition_table(cohort: CohortResult) -> pd.DataFrame:
    show = small_counts.of_attrition(cohort)
    left = {"Rows": [step.rows for step in cohort.attrition], "Subjects": [step.subjects for step in cohort.attrition]}
    if left["Rows"] == left["Subjects"]:
        del left["Rows"]
    table = {"Rule": [step.step for step in cohort.attrition]}
    for name, counts in left.items():
        table[f"{name} left"] = [show(count) for count in counts]
        table[f"{name} removed"] = ["", *(show(before - after) for before, after in pairwise(counts))]
    return pd.DataFrame(table)


def rule_table(rules: list[RuleMatches]) -> pd.DataFrame:
    """A row for each rule and ICD version, and a column for each year. Its cells overlap, so they have no total."""
    show = Counts()
    years = sorted({cell.year for rule in rules for cell in rule.by_year})
    rows = []
    for rule in rules:
        subjects: dict[tuple[str, int], int] = {(cell.version, cell.year): cell.subjects for cell in rule.by_year}
        versions = [version for version in _VERSIONS if any(cell.version == version for cell in rule.by_year)]
        for version in versions or [""]:
            names = {"Rule": f"{rule.role}: {rule.name}".replace("_", " "), "Codes": _VERSIONS.get(version, "none")}
            rows.append(names | {str(year): show(subjects.get((version, year), 0)) for year in years})
    return pd.DataFrame(rows)
