"""What a three-character ICD-9 code usually means, from people in MEPS who have both versions.

    python -m benchmarks.usual_meanings MEPS_FOLDER

Prints the table of stablerisk/shared/codes/usual_meanings.py, and how a table learned on half of the people does on
the other half.
"""

import sys
from pathlib import Path

import polars as pl

from stablerisk.shared.codes import icd
from stablerisk.shared.privacy import FEWEST_PEOPLE


def pairs(conditions: pl.DataFrame) -> pl.DataFrame:
    """For a code of 2015 and one of 2016, how many more people have both than chance would give."""
    year = pl.col("date").dt.year()
    old = conditions.filter(year == 2015).select("person_id", old="code").unique()
    new = conditions.filter(year == 2016).select("person_id", new="code").unique()
    both = old.join(new, on="person_id")
    people = pl.col("person_id").n_unique()
    expected = people.over("old") * people.over("new") / both["person_id"].n_unique()
    counted = both.with_columns(expected=expected).group_by("old", "new")
    return counted.agg(excess=pl.len() - pl.col("expected").first(), expected=pl.col("expected").first())


def by_vote(code: str) -> str | None:
    return next(iter(icd.to_icd10(code, 3, usual_meaning=False)), None)


def usual_meanings(conditions: pl.DataFrame) -> dict[str, str]:
    """Of the categories that the GEM allows, the one that follows most often, where it is clearly not the vote's."""
    found = {}
    for (old,), rows in pairs(conditions).sort("old", "new").group_by("old", maintain_order=True):
        allowed = sorted({target[:3] for target in icd.child_targets(old)})
        # The excess is doubled at least, which a common companion of the condition does not reach.
        likely = rows.filter(pl.col("new").is_in(allowed), pl.col("excess") > pl.col("expected"))
        excess = dict(likely.select("new", "excess").rows())
        best = max(excess, key=excess.get, default=None)
        if best and excess[best] - excess.get(by_vote(old), 0) >= FEWEST_PEOPLE:
            found[old] = best
    return found


def followed(conditions: pl.DataFrame, table: dict[str, str]) -> float:
    """How many codes of 2015, beyond chance, are followed in 2016 by the category that they map to."""
    rows = pairs(conditions).select("old", "new", "excess").rows()
    return sum(excess for old, new, excess in rows if table.get(old, by_vote(old)) == new)


def main(folder: Path) -> None:
    conditions = pl.read_parquet(folder / "conditions.parquet")
    print(usual_meanings(conditions))
    odd = pl.col("person_id").rank("dense") % 2 == 1
    learned = usual_meanings(conditions.filter(odd))
    held_out = conditions.filter(~odd)
    print(f"Held out: {followed(held_out, {}):,.0f} by vote, {followed(held_out, learned):,.0f} by usual meaning")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
