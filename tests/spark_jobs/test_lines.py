"""Seeded property tests: no line of a CSV file is lost, whatever its quoting, its line ends and its blocks."""

import csv
import gzip
import io
import random

import pytest

from stablerisk.shared.errors import InputError
from tests.spark_jobs.sources import read_source
from tests.studies import write_files

NOTES = ["", "ok", "a, b", 'a 5" wheel', '"', "two\nlines", "three\r\n\r\nlines", '"said"\nso', "é;\t|", "\n"]
COLUMNS = ["ENROLID", "SVCDATE", "DX1", "NOTE", "PROC1"]


def random_file(rng):
    """The text, the ids of its good rows and its number of bad ones."""
    columns = rng.sample(COLUMNS, len(COLUMNS))
    separator = rng.choice(",;\t|")
    notes = rng.sample(NOTES, rng.randint(1, len(NOTES)))
    rows = [columns]
    good = []
    bad = 0
    for number in range(rng.randint(1, 60)):
        row = {"ENROLID": str(number), "SVCDATE": "2015-03-01", "DX1": "4019", "NOTE": rng.choice(notes), "PROC1": ""}
        fault = rng.choice([None] * 12 + ["date", "wide", "empty", "header"])
        cells = [(row | {"SVCDATE": "soon"} if fault == "date" else row)[column] for column in columns]
        rows.append({"wide": [*cells, "x"], "empty": rng.choice([[], [""] * 5]), "header": columns}.get(fault, cells))
        good += [] if fault else [str(number)]
        bad += fault in ("date", "wide")
    line_ends = rng.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n", "\r"]])
    text = ""
    for row in rows:
        line = io.StringIO()
        csv.writer(line, delimiter=separator, quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])).writerow(row)
        text += line.getvalue().removesuffix("\r\n") + rng.choice(line_ends)
    return text if rng.random() < 0.5 else text.rstrip("\r\n"), good, bad


@pytest.mark.parametrize("seed", range(40))
def test_every_row_is_stored_or_rejected_once(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    text, good, bad = random_file(rng)
    monkeypatch.setattr("stablerisk.spark_jobs.ingest.blocks.BLOCK_BYTES", rng.choice([97, 333, 2**20]))
    encoding = rng.choice(["utf-8", "utf-8", "utf-8-sig", "windows-1252", "utf-16"])
    content = text.encode(encoding)
    write_files(tmp_path, rng.choice([{"outpat.csv": content}] * 3 + [{"outpat.csv.gz": gzip.compress(content)}]))
    found = read_source(tmp_path, encoding=encoding, max_reject_share=1)
    assert sorted(found.events["subject_id"], key=int) == good
    assert (found.rows, len(found.rejects)) == (len(good) + bad, bad)


@pytest.mark.parametrize("seed", range(40))
def test_stray_quotes_lose_no_line_without_a_stop(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    rows = [[str(number), "2015-03-01", "4019", "ok", "99213"] for number in range(30)]
    for _ in range(rng.randint(1, 4)):
        row = rng.choice(rows)
        place = rng.choice([3, 3, 3, rng.randrange(5)])
        row[place] = rng.choice(['"', f'"{row[place]}', f'{row[place]}"'])
    monkeypatch.setattr("stablerisk.spark_jobs.ingest.blocks.BLOCK_BYTES", rng.choice([200, 2**20]))
    write_files(tmp_path, {"outpat.csv": "".join(",".join(row) + "\n" for row in [COLUMNS, *rows])})
    try:
        found = read_source(tmp_path, max_reject_share=1)
    except InputError as stop:
        assert "quote" in str(stop)
    else:
        assert len(found.claims) + len(found.rejects) == found.rows == len(rows)
