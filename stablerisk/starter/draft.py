"""What `init` has made out about a folder, and the pieces of a `table` source's column map."""

import os
from dataclasses import dataclass, field
from fnmatch import fnmatch

from stablerisk.starter.samples import Table

# The keys of one entry of a column map. None is a blank for the user to fill in.
Entry = dict[str, object]


@dataclass(frozen=True)
class Question:
    """The study that is proposed, which the user then changes."""

    name: str
    outcome: str | Entry
    design: Entry
    comment: str = ""


def every(months: int, horizon_days: int) -> Entry:
    return {"kind": "landmark", "every_months": months, "horizon_days": horizon_days}


HEART_FAILURE = Question("heart-failure", "heart_failure", every(6, 180))
ADMISSION = Question("admission", "admission", every(6, 180), "Few here have heart failure, so this predicts a stay.")
READMISSION = Question(
    "readmission",
    "admission",
    {"kind": "landmark", "index": "admission", "each": True, "horizon_days": 30},
    "Each patient's dates were shifted on their own, so this predicts from each discharge and not on calendar dates.",
)


@dataclass
class Draft:
    # What the files were taken for, in words.
    layout: str
    format: str = "table"
    question: Question = HEART_FAILURE
    subjects: Entry | None = None
    follow_up: Entry | None = None
    events: list[Entry] = field(default_factory=list)
    day_zero: str | None = None

    @property
    def column_map(self) -> Entry:
        keys = {"day_zero": self.day_zero, "subjects": self.subjects, "follow_up": self.follow_up}
        return {key: value for key, value in (keys | {"events": self.events}).items() if value}

    @property
    def demographics(self) -> list[str]:
        """Those that the map gives. An input that no one has would stop the run."""
        keys = {"age": {"birth_date", "birth_year", "age"}, "sex": {"sex"}}
        return [name for name, sources in keys.items() if sources & set(self.subjects or ())]

    def uses(self, table: Table) -> bool:
        entries = [each for each in (self.subjects, self.follow_up, *self.events) if each]
        return any(each["file"] == table.pattern or fnmatch(table.first_file, str(each["file"])) for each in entries)


def entry(table: Table, subject: str | None, **keys: object) -> Entry:
    """Keys for which the table has no column are left out."""
    given = {key: value for key, value in keys.items() if value not in ("", [], {})}
    # A list of codes, even of one, says that the first is primary.
    alone = {
        key: value[0] for key, value in given.items() if isinstance(value, list) and len(value) == 1 and key != "code"
    }
    return {"file": table.pattern, "subject": subject} | given | alone


def as_one(entries: list[Entry], tables: list[Table]) -> Entry | None:
    """One entry for several files, as `subjects` and `follow_up` need. Its `file` is blank if no pattern will do."""
    if len(entries) < 2:
        return next(iter(entries), None)
    patterns = [str(each["file"]) for each in entries]
    pattern = os.path.commonprefix(patterns).rstrip("*") + "*"
    matched = {table.pattern for table in tables if fnmatch(table.first_file, pattern)}
    alike = all(each | {"file": None} == entries[0] | {"file": None} for each in entries)
    return entries[0] | {"file": pattern if alike and matched == set(patterns) else None}
