"""Files as people save them, and files that must be refused."""

import bz2
import gzip
import io
import json
import struct
import zipfile
import zlib
from datetime import date, datetime, time, timedelta, timezone

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from deltalake import DeltaTable, write_deltalake
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.source_files import survey
from stablerisk.shared.study.source import Source
from stablerisk.spark_jobs.ingest import audit
from stablerisk.spark_jobs.ingest.blocks import plan_blocks
from stablerisk.spark_jobs.ingest.reading import read_block
from tests.spark_jobs.sources import read_source
from tests.studies import write_files

CLEAN = "ENROLID,SVCDATE,DX1,DX2,DXVER\n7,2014-03-25,4280,V762,9\n7,2015-10-02,I509,,0\n7,2014-01-05,0420,420,9\n"
DAYS = [date(2014, 3, 25), date(2015, 10, 2), date(2014, 1, 5)]
EVENTS = sorted(
    [
        *(("7", DAYS[0], "icd9cm", code) for code in ("4280", "V762")),
        ("7", DAYS[1], "icd10cm", "I509"),
        *(("7", DAYS[2], "icd9cm", code) for code in ("0420", "420")),
    ],
    key=repr,
)
TYPED = pd.read_csv(io.StringIO(CLEAN), dtype=str)


def events_in(folder, **settings):
    return read_source(folder, **settings).of("subject_id", "date", "system", "code")


def redated(spelling):
    text = CLEAN
    for day in DAYS:
        text = text.replace(day.isoformat(), day.strftime(spelling))
    return text


def quoted(text):
    return "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\r\n" for line in text.splitlines())


def parquet(frame):
    pq.write_table(pa.table(frame), content := io.BytesIO(), row_group_size=2)
    return content.getvalue()


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


TEXTS = {
    "clean": CLEAN,
    "lower": CLEAN.lower(),
    "bom": "\ufeff" + quoted(CLEAN),
    "padded": quoted(CLEAN.replace(",", " , ")),
    "padded outside": quoted(CLEAN).replace(",", ", "),
    "mixed": CLEAN.replace("\n", "\r\n\r\n", 2),
    "mac": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "empty": "\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "title": "Outpatient claims\n,,,,Extract 7\n" + CLEAN,
    "header again": CLEAN.replace(",0\n", ",0\n\ufeff" + CLEAN.partition("\n")[0] + "\n"),
    "dotted": CLEAN.replace("4280", " 428.0 ").replace("V762", "v76.2").replace("I509", "I50.9"),
    "reordered": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    "blank": CLEAN.replace(",9\n", ",\n").replace(",0\n", ",\n"),
    "r": CLEAN.replace(",,", ",NA,"),
    "float": CLEAN.replace(",9\n", ",9.0\n").replace("\n7,", "\n7.0,"),
    "list": CLEAN.replace("4280,V762", "428.0; V76.2,").replace("0420,420", "\"['0420', '420']\","),
    "us": redated("%m/%d/%Y"),
    "sas": redated("%d%^b%Y"),
    "offset": redated("%Y-%m-%dT23:30:00-08:00"),
    "note": CLEAN.replace("DXVER\n", "DXVER,NOTE\n")
    .replace(",9\n", ',9,"two\nlines, ""quoted"""\n')
    .replace(",0\n", ",0,\n"),
}
BERLIN = pd.to_datetime(TYPED.SVCDATE).dt.tz_localize("Europe/Berlin")
WEST = [datetime.combine(day, time(23), timezone(timedelta(hours=-3, minutes=-30))) for day in DAYS]
FILES = {
    **{name: {"outpat [1].csv": text} for name, text in TEXTS.items()},
    "gzip": {"OUTPAT.CSV.GZ": gzip.compress(CLEAN.encode())},
    "bzip2": {"outpat.csv.bz2": bz2.compress(CLEAN.encode())},
    "zip": {"claims.zip": zipped({"2015/outpat.csv": CLEAN, "__MACOSX/outpat.csv": "x", "notes.pdf": "x"})},
    "underscores": {"_late/_outpat.csv": CLEAN, "_late/_SUCCESS": "", "_temporary/outpat.csv": "half"},
    "no suffix": {"outpat/part-00000": CLEAN},
    "floats": {"ccaeo141.parquet": parquet(TYPED.assign(ENROLID=7.0, SVCDATE=DAYS, DX3=float("nan")))},
    "time zone": {"outpat.parquet": parquet(TYPED.assign(SVCDATE=BERLIN, SVCTIME=time(9, 30)))},
    "fixed offset": {"outpat.parquet": parquet(TYPED.assign(SVCDATE=WEST))},
    "categories": {"outpat.parquet": parquet(TYPED.astype("category").assign(ENROLID=pd.Categorical([7] * 3)))},
    "lists": {"outpat.parquet": parquet(TYPED.assign(DX1=[["4280", "V762"], ["I509"], ["0420", "420"]], DX2=None))},
    "folders": {"outpat/ENROLID=7/part-0.parquet": parquet(TYPED.drop(columns="ENROLID"))},
}


@pytest.mark.parametrize("variant", FILES)
def test_a_variant_gives_the_clean_events(tmp_path, variant):
    found = read_source(write_files(tmp_path, FILES[variant]))
    assert found.of("subject_id", "date", "system", "code") == EVENTS
    assert (found.rows, len(found.rejects)) == (3, 0)


SAS_DAYS = [float((day - date(1960, 1, 1)).days) for day in DAYS]
SAS_SECONDS = [days * 86_400 + 60 for days in SAS_DAYS]


@pytest.mark.parametrize(
    ("numbers", "sas_format"),
    [(SAS_DAYS, "MMDDYY10"), (SAS_DAYS, None), (SAS_SECONDS, "E8601DN10"), (SAS_SECONDS, None)],
)
def test_sas_dates_with_any_format(tmp_path, monkeypatch, numbers, sas_format):
    frame = TYPED.assign(ENROLID=7.0, SVCDATE=numbers).fillna("")
    formats = {"SVCDATE": sas_format} if sas_format else None
    pyreadstat.write_sas7bdat(frame, tmp_path / "ccaeo151.sas7bdat", variable_format=formats)
    monkeypatch.setattr("stablerisk.spark_jobs.ingest.typed_pieces.PIECE_CELLS", 10)
    assert events_in(tmp_path) == EVENTS


@pytest.mark.parametrize(
    "features",
    [{}, {"delta.randomizeFilePrefixes": "true"}, {"delta.enableDeletionVectors": "true"}],
    ids=["plain", "random prefixes", "deletion vectors"],
)
def test_a_delta_table_gives_its_live_rows(tmp_path, features):
    rows = pd.concat([TYPED, TYPED.assign(ENROLID="8")]).assign(SVCDATE=DAYS * 2).reset_index(drop=True)
    write_deltalake(tmp_path / "outpat", rows, partition_by=["SVCDATE", "DXVER"], configuration=features)
    DeltaTable(tmp_path / "outpat").delete("\"ENROLID\" = '8'")
    assert events_in(tmp_path) == EVENTS


def test_a_delta_table_with_mapped_columns_and_a_deletion_vector(tmp_path):
    rows = pd.concat([TYPED.head(1).assign(ENROLID="deleted"), TYPED], ignore_index=True)
    content = parquet(rows.add_prefix("col-"))
    fields = [
        {"name": name, "type": "string", "nullable": True}
        | {"metadata": {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{name}"}}
        for number, name in enumerate(rows, start=1)
    ]
    # Delta's mark, then one Roaring bitmap that holds row 0.
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 0)
    vector = {"storageType": "p", "pathOrInlineDv": (tmp_path / "outpat/rows.bin").as_uri(), "offset": 1}
    features = ["deletionVectors", "columnMapping"]
    actions = {
        "protocol": {"minReaderVersion": 3, "minWriterVersion": 7}
        | {"readerFeatures": features, "writerFeatures": features},
        "metaData": {"id": "1", "format": {"provider": "parquet", "options": {}}, "partitionColumns": []}
        | {"schemaString": json.dumps({"type": "struct", "fields": fields})}
        | {"configuration": {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "5"}},
        "add": {"path": "x/0.parquet", "size": len(content), "partitionValues": {}, "modificationTime": 0}
        | {"dataChange": True, "stats": json.dumps({"numRecords": 4})}
        | {"deletionVector": vector | {"sizeInBytes": len(bitmap), "cardinality": 1}},
    }
    files = {
        "x/0.parquet": content,
        "rows.bin": struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)),
        f"_delta_log/{0:020}.json": "\n".join(json.dumps({name: action}) for name, action in actions.items()),
    }
    write_files(tmp_path / "outpat", files)
    assert events_in(tmp_path) == EVENTS


def test_files_that_are_not_read_are_listed_with_their_cause(tmp_path):
    files = {"outpat.csv": CLEAN, "outpat_2.csv": CLEAN, "notes.csv": "a,b\n1,2\n", "outpat.pdf": "x", "old/o.xlsx": ""}
    assert read_source(write_files(tmp_path, files), ignore=["old"]).skipped == {
        "notes.csv": "not a table that the marketscan reader uses",
        "old/o.xlsx": "listed in source.ignore",
        "outpat.pdf": "not a CSV, Parquet or SAS file",
        "outpat_2.csv": "a copy of outpat.csv",
    }


def test_a_catalog_table_is_read_from_its_snapshot(tmp_path):
    write_files(tmp_path, {"part-0.parquet": parquet(TYPED), "_SUCCESS": ""})
    events = [{"table": "main.claims", "subject": "enrolid", "date": "svcdate", "code": "dx1"}]
    files, skipped = survey(Source(format="table", events=events), {}, {"main.claims": UPath(tmp_path)})
    assert ([file.name for file in files], skipped) == (["main.claims/part-0.parquet"], {})


HEADER = "ENROLID,SVCDATE,DX1\n"
GOOD = HEADER + "".join(f"{900 + n},2014-03-25,4280\n" for n in range(300))
NUMBERS = {"ENROLID": [1], "SVCDATE": ["2014-03-25"], "DX1": [420]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("outpat.csv", "ENROLID,DX1\n1,4280\n", "outpat.csv lacks the column SVCDATE"),
        ("outpat.csv", "ENROLID,SVCDATE,DX1,dx1\n", "DX1 twice"),
        ("outpat.csv", "", "is empty"),
        ("outpat.csv", GOOD.encode("utf-16"), "source.encoding"),
        ("outpat.csv", (GOOD + "SECRETé,2014-03-25,4280\n").encode("windows-1252"), "not utf-8.* source.encoding"),
        ("outpat.csv", GOOD[:-12], "outpat.csv looks truncated"),
        ("outpat.csv", GOOD + '1,2014-03-25,"42', "quote that is not closed"),
        ("outpat.csv", GOOD + "1,2014-03-25," + "4" * 1_100_000 + "\n", "1,000,000 characters"),
        ("outpat.csv", GOOD + '1,2014-03-25,"4280\n2,2014-03-25,4280\n3,2014-03-25,4280\n', "quote that is not closed"),
        ("outpat.csv", GOOD + '1,2014-03-25,"\n2,2014-03-25,"\n', "quote that is not closed"),
        ("outpat.csv", GOOD + "SVCDATE,ENROLID,DX1\n2014-03-25,1,4280\n", "second header"),
        ("outpat.csv", GOOD + "ENROLID,SVCDATE,PROC1\n1,2014-03-25,42821\n", "second header"),
        ("outpat.csv", GOOD + "ENROLID,SVCDATE,DX1,DX2\n1,2014-03-25,4280,\n", "second header"),
        ("outpat.csv.gz", gzip.compress((GOOD * 60).encode(), 0)[:-5000], "outpat.csv.gz is truncated or corrupt"),
        ("outpat.zip", zipped({"a.csv": GOOD})[:-30], "outpat.zip cannot be read as it is"),
        ("outpat.parquet", b"PAR1 and no more", "outpat.parquet is truncated"),
        ("outpat.sas7bdat", b"no more", "outpat.sas7bdat is truncated"),
        ("outpat.parquet", parquet(NUMBERS), "DX1 as numbers"),
        ("outpat.parquet", parquet(NUMBERS | {"DX1": [b"caf\xe9"]}), "source.encoding"),
        ("outpat.xlsx", b"PK", "cannot be read as it is"),
        ("outpat.csv", HEADER + "1,25/03/2014,4280\n1,01/02/2014,4280\n", "date_order: day_first"),
        ("outpat.csv", HEADER + "1,01/02/2014,4280\n", "month or the day first"),
        ("outpat.csv", GOOD + "SECRET,never,4280\n" * 11, r"11 of the 311 rows of outpat.csv .* SVCDATE is not a date"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message) as refusal:
        read_source(write_files(tmp_path, {name: content}))
    assert "SECRET" not in str(refusal.value)


def test_rejects_keep_their_line_and_their_first_reason(tmp_path):
    bad = {
        ",2014-03-25,4280": "ENROLID is empty",
        "7,2014-03-25": "the row does not have the header's number of fields",
        "1.23457E+11,2014-03-25,4280": "ENROLID was rounded to scientific notation",
        '"1,001",never,4280': "ENROLID has thousands separators",
        "9,0215-01-01,4280": "SVCDATE is not a likely date",
        "9,9999-12-31,4280": "SVCDATE is not a likely date",
    }
    write_files(tmp_path, {"outpat.csv": HEADER + "\n".join(bad) + "\n8,01/02/2714,\n"})
    found = read_source(tmp_path, date_order="day_first", max_reject_share=1)
    assert dict(found.rejects.select("row", "reason").rows()) == bad
    assert found.of("subject_id", "date", "kind") == [("8", date(2714, 2, 1), "encounter")]


@pytest.mark.parametrize("encoding", ["utf-16", "windows-1252"])
def test_another_encoding_is_read_once_it_is_named(tmp_path, encoding):
    write_files(tmp_path, {"outpat.csv": f"{HEADER}é,2014-03-25,4280\r\nè,2014-03-25,4280\r\n".encode(encoding)})
    assert read_source(tmp_path, encoding=encoding).of("subject_id") == [("è",), ("é",)]


@pytest.mark.parametrize(
    ("written", "codes"),
    [
        (["38.9", "42", "428", "250.1", "401.9", "V76.2"], ["0389", "042", "4280", "25010", "4019", "V762"]),
        (["38.9", "038.9", "428"], ["0389", "0389", "428"]),
        (["7054", "4019", "389"], ["07054", "4019", None]),
        (["4280.0", "7054.0", "389.0"], ["4280", "07054", None]),
        (["0389", "389", "4280"], ["0389", "389", "4280"]),
        (["25,000", "2.5E+04", "428,0", "38,9"], [None, None, "4280", "0389"]),
        (["389.0", "428.0"], ["3890", "4280"]),
    ],
)
def test_codes_that_were_numbers_are_restored_where_certain_and_else_rejected(tmp_path, written, codes):
    write_files(
        tmp_path, {"outpat.csv": HEADER + "".join(f'{n},2014-03-25,"{code}"\n' for n, code in enumerate(written))}
    )
    found = read_source(tmp_path, max_reject_share=1)
    assert [dict(found.of("subject_id", "code")).get(str(n)) for n in range(len(codes))] == codes
    assert len(found.rejects) == codes.count(None)


def test_procedures_that_were_numbers_are_restored(tmp_path):
    write_files(tmp_path, {"inpat.csv": "ENROLID,DISDATE,PDX,PROC1\n1,2014-03-25,,3.31\n2,2014-03-25,,0.66\n"})
    assert read_source(tmp_path).of("system", "code") == [("icd9proc", "0066"), ("icd9proc", "0331")]


@pytest.mark.parametrize("whole_again", ["before the check", "later"])
def test_a_file_that_is_copied_again_while_it_is_read_stops_the_run(tmp_path, whole_again):
    source = Source(format="marketscan", path=str(write_files(tmp_path, {"outpat.csv": GOOD})))
    files, _ = survey(source, {})
    write_files(tmp_path, {"outpat.csv": "".join(GOOD.splitlines(keepends=True)[:100])})
    ((_, tally),) = read_block(source, *plan_blocks(source, files, files))
    if whole_again == "before the check":
        write_files(tmp_path, {"outpat.csv": GOOD})
    with pytest.raises(InputError, match="changed while it was read"):
        audit.check({files[0].id: tally}, source, files)
