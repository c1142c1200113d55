"""`predict` reads frames as ingest reads files, and refuses what matches nothing."""

from datetime import date

import pandas as pd
import pytest

from stablerisk.ray_training.data.frames import prediction_day, rows_from_frames
from stablerisk.ray_training.data.vocabulary import UNKNOWN, Vocabulary
from stablerisk.shared.errors import InputError
from stablerisk.shared.study.settings import Features

AS_OF = date(2016, 1, 1)
LOOKUP = {"diagnosis|icd9cm|4280||": ["diagnosis:I50"], "diagnosis|icd10cm|E119||": ["diagnosis:E11"]}
VOCABULARY = Vocabulary(Features(), [UNKNOWN, "diagnosis:I50", "diagnosis:E11"], LOOKUP, {}, {})
SUBJECTS = pd.DataFrame({"subject_id": ["07", "8", "9"], "sex": ["M", "F", None], "birth_date": date(1950, 1, 2)})
EVENTS = pd.DataFrame(
    [
        ("8", date(2013, 3, 25), "icd10cm", "E119"),
        ("07", date(2014, 3, 25), "icd9cm", "4280"),
        ("07", date(2015, 12, 1), "icd10cm", "J449"),
        ("07", date(2016, 1, 2), "icd10cm", "E119"),
        ("10", date(2014, 3, 25), "icd9cm", "4280"),
    ],
    columns=["subject_id", "date", "system", "code"],
).assign(kind="diagnosis")


def inputs(events=EVENTS, subjects=SUBJECTS):
    rows = rows_from_frames(events, subjects, AS_OF, VOCABULARY)
    histories = rows.histories
    visits, codes = histories.visits.nonzero()
    ids = rows["subject_id"][histories.subjects[visits]]
    return sorted(zip(ids, histories.codes.system[codes], histories.codes.code[codes], strict=True))


CLEAN = [("07", "icd10cm", "J449"), ("07", "icd9cm", "4280"), ("8", "icd10cm", "E119")]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"system": "icd", "code": ["e11.9", "428.0", " J44.9", "E11.9", "428.0"]},
        {"system": EVENTS.system.map({"icd9cm": "ICD-9-CM", "icd10cm": "ICD-10-CM"}), "kind": "Diagnosis"},
        {"subject_id": [8.0, "07", "07", "07", 10], "code": EVENTS.code.astype("category")},
        {"date": [int(f"{day:%Y%m%d}") for day in EVENTS.date]},
        {"date": pd.to_datetime(EVENTS.date).dt.tz_localize("Asia/Tokyo")},
    ],
)
def test_frames_as_people_spell_them_give_the_same_inputs(changes):
    assert inputs(EVENTS.assign(**changes)) == CLEAN


def test_an_event_is_an_input_only_once_it_is_known():
    assert inputs(EVENTS.assign(known_on=[None, AS_OF, date(2016, 1, 2), AS_OF, None])) == CLEAN[1:]


def test_subjects_without_events_are_scored():
    assert inputs(EVENTS.head(0)) == []
    assert rows_from_frames(EVENTS.head(0), SUBJECTS, AS_OF, VOCABULARY)["age"].tolist() == [65] * 3


def test_unknown_codes_are_counted():
    assert VOCABULARY.unknown_codes(rows_from_frames(EVENTS, SUBJECTS, AS_OF, VOCABULARY)).tolist() == [1, 3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "dx"}, "no kind of event"),
        ({"system": "diagnoses"}, "system that the model does not know"),
        ({"system": ["icd10cm", "old", "icd10cm", "icd10cm", "old"]}, "system that the model does not know"),
        ({"subject_id": "P" + EVENTS.subject_id}, "do not match"),
        ({"subject_id": EVENTS.subject_id.astype(int)}, "do not match"),
        ({"code": 4280}, "as numbers"),
        ({"date": "01/02/2015"}, "month or the day first"),
        ({"date": 17_000}, "DATE is not a date"),
    ],
)
def test_what_matches_nothing_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        inputs(EVENTS.assign(**changes))


def test_as_of_is_read_as_a_date_in_a_file_is():
    assert {prediction_day(day) for day in (20160101, "2016-01-01", AS_OF, pd.Timestamp(AS_OF))} == {AS_OF}
    for unclear in (2016, "01/02/2016", None):
        with pytest.raises(InputError, match="as_of"):
            prediction_day(unclear)
