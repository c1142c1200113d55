"""Files as people save them, files that must be refused, and files that come and go."""

import gzip
import io
from datetime import date

import pandas as pd
import pyreadstat
import pytest

import stablerisk
from stablerisk import InputError
from tests.studies import make_study, read, records, write_files

CLEAN = "ENROLID,SVCDATE,DX1,DX2,DXVER\n@,2014-03-25,4280,V762,9\n@,2015-10-02,I509,,0\n@,2014-01-05,0420,420,9\n"
EVENTS = sorted(
    [
        *((date(2014, 3, 25), "icd9cm", code) for code in ("4280", "V762")),
        *((date(2014, 1, 5), "icd9cm", code) for code in ("0420", "420")),
        (date(2015, 10, 2), "icd10cm", "I509"),
    ],
    key=repr,
)


def redated(spelling):
    text = CLEAN
    for day in (date(2014, 3, 25), date(2015, 10, 2), date(2014, 1, 5)):
        text = text.replace(day.isoformat(), day.strftime(spelling))
    return text


def quoted(text):
    return "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\r\n" for line in text.splitlines())


VARIANTS = {
    "clean": CLEAN,
    "lower": CLEAN.lower(),
    "bom": "\ufeff" + quoted(CLEAN),
    "padded": quoted(CLEAN.replace(",", " , ")),
    "mixed": CLEAN.replace("\n", "\r\n\r\n", 2),
    "mac": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "empty": "\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "title": "Outpatient claims\n,,,,Extract 7\n" + CLEAN,
    "dotted": CLEAN.replace("4280", " 428.0 ").replace("V762", "v76.2").replace("I509", "I50.9"),
    "reordered": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    "blank": CLEAN.replace(",9\n", ",\n").replace(",0\n", ",\n"),
    "r": CLEAN.replace(",,", ",NA,"),
    "float": CLEAN.replace(",9\n", ",9.0\n"),
    "us": redated("%m/%d/%Y"),
    "sas": redated("%d%^b%Y"),
    "offset": redated("%Y-%m-%dT23:30:00-08:00"),
    "note": CLEAN.replace("DXVER\n", "DXVER,NOTE\n")
    .replace(",9\n", ',9,"two\nlines, ""quoted"""\n')
    .replace(",0\n", ",0,\n"),
}


def parquet(frame):
    frame.to_parquet(content := io.BytesIO())
    return content.getvalue()


@pytest.fixture(scope="module")
def variants(engines, tmp_path_factory):
    """Every variant is one file and one subject of a single source."""
    root = tmp_path_factory.mktemp("variants")
    files = {f"outpat {name} [1].csv": text.replace("@", name) for name, text in VARIANTS.items()}
    files["OUTPAT_ZIPPED.CSV.GZ"] = gzip.compress(CLEAN.replace("@", "zipped").encode())
    typed = pd.read_csv(io.StringIO(CLEAN), dtype=str)
    typed = typed.assign(ENROLID=1001.0, SVCDATE=pd.to_datetime(typed.SVCDATE), DX3=float("nan"))
    files |= {
        "ccaeo141.parquet": parquet(typed),
        "demo.csv": "ENROLID,DOBYR,SEX\n1001,1960,2\n",
        "notes.csv": "a,b\n1,2\n",
    }
    write_files(root / "claims", files)
    sas = typed.assign(ENROLID=2002.0, SVCDATE=typed.SVCDATE.dt.date).drop(columns="DX3").fillna("")
    pyreadstat.write_sas7bdat(sas, root / "claims/ccaeo151.sas7bdat")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stablerisk.spark_jobs.raw_files._SAS_CHUNK_ROWS", 2)
        return stablerisk.ingest(make_study(root / "claims"), root / "workspace")


@pytest.mark.parametrize("subject", [*VARIANTS, "zipped", "1001", "2002"])
def test_a_variant_gives_the_clean_events(variants, subject):
    events = read(variants["events"])
    assert records(events[events.subject_id == subject], ["date", "system", "code"]) == EVENTS


def test_every_row_and_file_is_accounted_for(variants):
    quality = variants["quality"]
    assert (quality["rows_read"], quality["rows_rejected"]) == (3 * (len(VARIANTS) + 3) + 1, 0)
    assert list(quality["files_not_read"]) == ["notes.csv"]
    assert records(read(variants["subjects"]).query("subject_id == '1001'"), ["sex", "birth_date"]) == [
        ("F", date(1960, 1, 1))
    ]


HEADER = "ENROLID,SVCDATE,DX1\n"
GOOD = HEADER + "".join(f"{900 + n},2014-03-25,4280\n" for n in range(300))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("outpat.csv", "ENROLID,DX1\n1,4280\n", "outpat.csv lacks the column SVCDATE"),
        ("outpat.csv", "ENROLID,SVCDATE,DX1,dx1\n", "DX1 twice"),
        ("outpat.csv", "", "is empty"),
        ("outpat.csv", GOOD.encode("utf-16"), "source.encoding"),
        ("outpat.csv", GOOD[:-12], "outpat.csv looks truncated"),
        ("outpat.csv", GOOD + "1,2014-03-25," + "4" * 1_100_000 + "\n", "1,000,000 characters"),
        ("outpat.csv", GOOD + '1,2014-03-25,"4280\n2,2014-03-25,4280\n3,2014-03-25,4280\n', "quote that is not closed"),
        ("outpat.csv.gz", gzip.compress((GOOD * 600).encode(), 0)[:-5000], "outpat.csv.gz is truncated or corrupt"),
        ("outpat.parquet", b"PAR1 and no more", "outpat.parquet is truncated"),
        (
            "outpat.parquet",
            parquet(pd.DataFrame({"ENROLID": [1], "SVCDATE": ["2014-03-25"], "DX1": [420]})),
            "DX1 as numbers",
        ),
        ("outpat.xlsx", b"PK", "cannot be read as it is"),
        ("outpat.csv", HEADER + "1,25/03/2014,4280\n1,01/02/2014,4280\n", "date_order: day_first"),
        ("outpat.csv", HEADER + "1,01/02/2014,4280\n", "month or the day first"),
        ("outpat.csv", GOOD + "SECRET,never,4280\n" * 11, r"11 of the 311 rows of outpat.csv .* SVCDATE is not a date"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name_and_nothing_is_stored(engines, tmp_path, name, content, message):
    with pytest.raises(InputError, match=message) as refusal:
        stablerisk.ingest(make_study(write_files(tmp_path / "claims", {name: content})), tmp_path / "workspace")
    assert "SECRET" not in str(refusal.value)
    assert not list(tmp_path.glob("workspace/data/*/events"))


def test_rejects_stays_and_day_first_dates(engines, tmp_path, monkeypatch):
    files = {
        "outpat.csv": GOOD
        + GOOD.removeprefix(HEADER)
        + ",2014-03-25,4280\n7,2014-03-25\n1.23457E+11,2014-03-25,4280\n8,01/02/2014,\n"
        + '9,0000-01-01,4280\n"1,001",2014-03-25,4280\n',
        "drug.parquet": parquet(pd.DataFrame({"ENROLID": ["4"], "SVCDATE": ["2014-01-01"], "NDCNUM": [b"caf\xe9"]})),
        "inpat.csv": "ENROLID,ADMDATE,DISDATE,DAYS,PDX\n"
        "1,2014-01-01,2014-01-10,,2765\n2,2014-01-01,,3,XYZ\n3,2014-01-01,,,99999\n",
    }
    study = make_study(write_files(tmp_path / "claims", files), {"source.date_order": "day_first"})
    found = stablerisk.ingest(study, tmp_path / "workspace")
    assert read(found["rejects"]).groupby("file").reason.agg(sorted)["outpat.csv"] == [
        "ENROLID has thousands separators",
        "ENROLID is empty",
        "ENROLID was rounded to scientific notation",
        "SVCDATE is not a likely date",
        "the row does not have the header's number of fields",
    ]
    events = read(found["events"]).set_index("subject_id")
    assert events.date[["1", "2", "3", "8"]].astype(str).tolist() == [
        "2014-01-10",
        "2014-01-04",
        "2014-01-01",
        "2014-02-01",
    ]
    assert events.code["4"] == "CAF\ufffd"
    assert found["quality"]["icd9_by_rule"] == {"exact": 600, "short": 1, "unmapped": 1}

    monkeypatch.setattr("stablerisk.spark_jobs.quality.MAX_EVENTS_A_SUBJECT", 1)
    (tmp_path / "claims/inpat.csv").unlink()
    with pytest.raises(InputError, match="One subject has more than 1 events"):
        stablerisk.ingest(study, tmp_path / "workspace")


def test_another_encoding_is_read_once_it_is_named(engines, tmp_path):
    write_files(tmp_path / "claims", {"outpat.csv": VARIANTS["mixed"].replace("@", "é").encode("utf-16")})
    found = stablerisk.ingest(make_study(tmp_path / "claims", {"source.encoding": "utf-16"}), tmp_path / "workspace")
    assert records(read(found["events"]).query("subject_id == 'é'"), ["date", "system", "code"]) == EVENTS


def test_incremental_ingest_equals_the_files_now_there(engines, tmp_path, monkeypatch):
    rows = {name: f"{HEADER}{name},2014-03-25,4280\n" for name in "abcd"}
    folder = write_files(tmp_path / "claims", {f"outpat_{name}.csv": rows[name] for name in "abc"})

    def ingest():
        return stablerisk.ingest(make_study(folder), tmp_path / "workspace")

    write_files(tmp_path / "workspace", {"jobs/mine.sh": "kept"})
    first = ingest()
    assert (tmp_path / "workspace/jobs/mine.sh").read_text() == "kept"
    write_files(folder, {"outpat_a.csv": rows["a"], "outpat_copy.csv": rows["a"]})
    assert ingest()["ran"] == {}

    write_files(folder, {"outpat_e.csv": HEADER + "e,never,4280\n"})
    with pytest.raises(InputError):
        ingest()
    assert sorted(read(first["events"]).subject_id) == ["a", "b", "c"]

    (folder / "outpat_e.csv").unlink()
    (folder / "outpat_c.csv").unlink()
    write_files(folder, {"outpat_b.csv": rows["b"].replace("4280", "4019"), "outpat_d.csv": rows["d"]})
    with monkeypatch.context() as patch, pytest.raises(Exception, match="the disk is full"):
        patch.setattr("stablerisk.spark_jobs.ingest.write_json", _full_disk_at_last_step())
        ingest()
    last = ingest()
    assert records(read(last["events"]), ["subject_id", "code"]) == [("a", "4280"), ("b", "4019"), ("d", "4280")]
    assert [file["name"] for file in last["quality"]["files"] if file["read_now"]] == ["outpat_b.csv", "outpat_d.csv"]


def _full_disk_at_last_step():
    """Fails after the new rows are committed and before the ledger says so."""
    from stablerisk.shared.storage.files import write_json

    def write(path, ledger):
        if len(ledger) == 3:
            raise OSError(28, "No space left on device")
        write_json(path, ledger)

    return write
