"""Storing claims by bucket: reversals, stays, files that come and go, and damage."""

import random
import shutil
from collections import Counter
from contextlib import suppress
from datetime import date, timedelta

import pytest

import stablerisk
from stablerisk import InputError
from tests.studies import make_study, read, records, write_files

HEADER = "id,first,last,setting,dx1,dx2,paid,amount\n"
ENTRY = {"file": "*.csv", "subject": "id", "date": "last", "admitted": "first", "setting": "setting", "system": "icd9"}
ENTRY |= {"code": ["dx1", "dx2"], "known_on": "paid", "amount": "amount"}
COLUMNS = ["subject_id", "date", "kind", "code", "position", "setting", "admitted", "known_on", "amount"]


def on(day):
    return date(2014, 1, 1) + timedelta(day)


def line(subject, first, last, setting, codes, paid, amount):
    return f"{subject},{on(first)},{on(last)},{setting},{codes[0]},{codes[1]},{on(paid)},{amount}\n"


def ingest(root, workspace="workspace"):
    study = make_study(root / "claims", {"source.format": "table", "source.events": [ENTRY]})
    return stablerisk.ingest(study, root / workspace)


def random_claims(rng, count):
    claims = []
    for _ in range(count):
        setting = rng.choice(["inpatient", "outpatient", "outpatient"])
        first = rng.randrange(25)
        last = first + rng.randrange(4) * (setting == "inpatient")
        codes = (rng.choice(["4280", "4019"]), rng.choice(["25000", ""]))
        claim = (f"s{rng.randrange(12)}", first, last, setting, codes, last + rng.randrange(60), rng.choice([50, 80]))
        claims.append(claim)
        if rng.random() < 0.3:
            claims.append((*claim[:5], claim[5] + 30, rng.choice([-claim[6], -claim[6], -7])))
    return claims


def expected_events(claims):
    """One claim at a time, in plain Python."""
    standing = sorted((claim for claim in claims if claim[6] > 0), key=lambda claim: claim[5])
    events = []
    for subject, _, last, _, codes, paid, amount in sorted((c for c in claims if c[6] < 0), key=lambda c: c[5]):
        alike = [each for each in standing if (each[0], each[2], each[4], each[6]) == (subject, last, codes, -amount)]
        if alike:
            standing.remove(alike[0])
        else:
            events.append((subject, on(last), "adjustment", None, None, None, None, on(paid), amount))
    in_hospital = {(c[0], day) for c in standing if c[3] == "inpatient" for day in range(c[1], c[2] + 1)}
    for subject, first, last, setting, codes, paid, amount in standing:
        while (subject, first - 1) in in_hospital:
            first -= 1
        admitted = on(first) if setting == "inpatient" else None
        for position, code in enumerate(filter(None, codes), start=1):
            once = amount if position == 1 else None
            events.append((subject, on(last), "diagnosis", code, position, setting, admitted, on(paid), once))
    return Counter(events)


@pytest.mark.parametrize("seed", range(3))
def test_files_that_come_and_go_give_the_events_of_those_now_there(engines, tmp_path, seed, monkeypatch):
    monkeypatch.setattr("stablerisk.spark_jobs.ingest.job._bucket_count", lambda _: 3)
    rng = random.Random(seed)
    claims = random_claims(rng, 120)
    rng.shuffle(claims)
    files = {f"{number}.csv": claims[number::4] for number in range(4)}
    files["paid.csv"] = [claim for claim in random_claims(rng, 30) if claim[6] > 0]
    (tmp_path / "claims").mkdir()
    present = set()
    for name in ("0.csv", "1.csv", "paid.csv", "2.csv", "1.csv", "3.csv", "0.csv"):
        present ^= {name}
        if name in present:
            write_files(tmp_path / "claims", {name: HEADER + "".join(line(*claim) for claim in files[name])})
        else:
            (tmp_path / "claims" / name).unlink()
        found = ingest(tmp_path)
        assert Counter(records(read(found["events"]), COLUMNS)) == expected_events(
            [c for each in present for c in files[each]]
        )
        assert [file["name"] for file in found["quality"]["files"] if file["read_now"]] == list(present & {name})
    fresh = ingest(tmp_path, "fresh")["quality"]
    assert {key: value for key, value in fresh.items() if key != "files"}.items() <= found["quality"].items()


def one_claim(root, name, code="4280"):
    write_files(root / "claims", {f"{name}.csv": HEADER + line(name, 1, 1, "outpatient", (code, ""), 1, 50)})


def test_new_claims_are_added_beside_the_stored_ones(engines, tmp_path):
    one_claim(tmp_path, "a")
    ingest(tmp_path)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("workspace/data/*/events/*.parquet")}
    for name in "bcd":
        one_claim(tmp_path, name)
        ingest(tmp_path)
    after = {path: path.stat().st_mtime_ns for path in tmp_path.glob("workspace/data/*/events/*.parquet")}
    assert before.items() < after.items() and len(after) == 4
    assert len(list(tmp_path.glob("workspace/data/*/subjects/*.parquet"))) == 2


@pytest.mark.parametrize("lost", ["events", "events/_delta_log", "subjects", "codes", "ledger.json", "done.json"])
@pytest.mark.parametrize("with_a_new_file", [False, True])
def test_whatever_is_lost_is_rebuilt(engines, tmp_path, lost, with_a_new_file):
    one_claim(tmp_path, "a")
    ingest(tmp_path)
    (path,) = tmp_path.glob(f"workspace/data/*/{lost}")
    shutil.rmtree(path) if path.is_dir() else path.write_text("{")
    if with_a_new_file:
        one_claim(tmp_path, "b", "4019")
    found = ingest(tmp_path)
    assert (
        records(read(found["events"]), ["subject_id", "code"]) == [("a", "4280"), ("b", "4019")][: 1 + with_a_new_file]
    )
    assert len(read(found["subjects"])) == found["quality"]["rows_stored"] == 1 + with_a_new_file


def test_a_file_with_changed_bytes_is_named_with_the_remedy(claims, tmp_path):
    stablerisk.ingest(claims.study(), tmp_path)
    path = max(tmp_path.glob("data/*/events/*.parquet"), key=lambda path: path.stat().st_size)
    path.write_bytes(path.read_bytes()[:1000] + bytes(100) + path.read_bytes()[1100:])
    with pytest.raises(InputError, match=f"{path.name} is damaged. Delete it"):
        stablerisk.cohort(claims.study(), tmp_path)
    path.unlink()
    assert list(stablerisk.cohort(claims.study(), tmp_path)["ran"]) == ["ingest", "cohort"]


def test_a_refused_file_changes_no_table_and_its_rows_are_kept_to_look_at(engines, tmp_path):
    one_claim(tmp_path, "a")
    first = ingest(tmp_path)
    write_files(tmp_path / "claims", {"b.csv": HEADER + "b,,never,outpatient,4280,,,50\n"})
    with pytest.raises(InputError, match="LAST is not a date.*refused"):
        ingest(tmp_path)
    assert read(first["events"]).subject_id.tolist() == ["a"]
    assert read(next(tmp_path.glob("workspace/data/*/refused"))).file.tolist() == ["b.csv"]


def test_a_failure_between_the_ledger_and_the_tables_is_finished_by_the_next_run(engines, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    one_claim(tmp_path, "a")
    ingest(tmp_path)
    one_claim(tmp_path, "b")
    with monkeypatch.context() as patch, pytest.raises(Exception, match="the disk is full"):
        patch.setattr("stablerisk.shared.storage.tables.commit_files", full_disk)
        ingest(tmp_path)
    assert sorted(read(ingest(tmp_path)["events"]).subject_id) == ["a", "b"]
    (tmp_path / "claims/b.csv").unlink()
    assert read(ingest(tmp_path)["events"]).subject_id.tolist() == ["a"]


def test_a_placeholder_id_is_refused_before_anything_is_stored(engines, tmp_path, monkeypatch):
    monkeypatch.setattr("stablerisk.spark_jobs.ingest.quality.MAX_EVENTS_A_SUBJECT", 1)
    write_files(tmp_path / "claims", {"a.csv": HEADER + line("a", 1, 1, "outpatient", ("4280", "4019"), 1, 50)})
    with pytest.raises(InputError, match="One subject has more than 1 events"):
        ingest(tmp_path)
    assert not list(tmp_path.glob("workspace/data/*/events/_delta_log"))


def test_a_file_that_was_being_copied_again_does_not_stay_short(engines, tmp_path, monkeypatch):
    lines = [HEADER, *(line(name, 1, 1, "outpatient", ("4280", ""), 1, 50) for name in "abcdef")]
    write_files(tmp_path / "claims", {"claims.csv": "".join(lines)})
    execute = engines.execute

    def while_the_file_is_copied(*arguments):
        write_files(tmp_path / "claims", {"claims.csv": "".join(lines[:3])})
        try:
            return execute(*arguments)
        finally:
            write_files(tmp_path / "claims", {"claims.csv": "".join(lines)})

    with monkeypatch.context() as patch, suppress(InputError):
        patch.setattr(engines, "execute", while_the_file_is_copied)
        ingest(tmp_path)
    assert len(read(ingest(tmp_path)["events"])) == 6
