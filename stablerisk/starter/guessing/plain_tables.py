"""A draft for a folder of tables of no known layout."""

from dataclasses import replace

import pandas as pd

from stablerisk.shared.errors import InputError
from stablerisk.starter.draft import ADMISSION, HEART_FAILURE, Draft, Entry, Question, as_one
from stablerisk.starter.guessing import events, subjects
from stablerisk.starter.samples import Table

DAY_ZERO = "2000-01-01"
# With a smaller share of subjects, a study of heart failure seldom has enough events.
_COMMON = 0.02


def draft(tables: list[Table]) -> Draft:
    tables = [table for table in tables if subjects.may_have_subjects(table)]
    of_events = [table for table in tables if events.holds_events(table)]
    if not of_events:
        raise InputError("No file has columns that look like a subject and a code. See `table` in the docs on data.")
    people = subjects.find_people(tables, of_events)
    counts_days = any(map(events.day_count_column, of_events))
    entries = [
        (table, entry)
        for table in of_events
        for entry in events.event_entries(table, subjects.subject_column(table, people))
    ]
    periods = [subjects.follow_up_entry(table, people, counts_days) for table in tables if table not in of_events]
    question = _question(entries)
    if counts_days:
        question = replace(question, design={"kind": "landmark", "dates": [DAY_ZERO], "horizon_days": 1825})
    return Draft(
        "plain tables",
        question=question,
        subjects=subjects.subjects_entry(people, counts_days) if people else None,
        follow_up=as_one([entry for entry in periods if entry], tables),
        events=[entry for _, entry in entries],
        day_zero=DAY_ZERO if counts_days else None,
    )


def own_code(codes: pd.Series, design: Entry) -> Question:
    """Where no built-in set applies: heart failure if a code is called so, else the commonest code."""
    named = codes[codes.str.contains("heart.?failure|^88805009$|^84114007$", case=False)]
    outcome: Entry = {"codes": [str((named if len(named) else codes).mode()[0])]}
    return Question("my-study", outcome, design, "The source has no ICD codes, so one of its own stands in here.")


def _codes(table: Table, entry: Entry) -> pd.Series:
    columns = entry["code"] if isinstance(entry["code"], list) else [entry["code"]]
    return pd.concat([table.cells(str(column)) for column in columns])


def _share_with_heart_failure(table: Table, entry: Entry) -> float:
    codes = _codes(table, entry)
    ids = table.cells(str(entry["subject"]))
    return float(ids.reindex(codes.index[codes.str.match("428|I50")]).nunique() / max(ids.nunique(), 1))


def _question(entries: list[tuple[Table, Entry]]) -> Question:
    diagnoses = [(table, entry) for table, entry in entries if entry.get("kind") == "diagnosis"]
    in_icd = [(table, entry) for table, entry in diagnoses if entry["system"] != "local"]
    if diagnoses and not in_icd:
        return own_code(pd.concat([_codes(*each) for each in diagnoses]), HEART_FAILURE.design)
    shares = [_share_with_heart_failure(table, entry) for table, entry in in_icd if entry["subject"]]
    has_stays = any(
        "setting" in entry and table.cells(str(entry["setting"])).str.lower().eq("inpatient").any()
        for table, entry in entries
    )
    return ADMISSION if has_stays and max(shares, default=0) < _COMMON else HEART_FAILURE
