"""Simulated claims to matched cohort tensors in DuckDB: the limit of one machine, on files known to be clean.

It stores the events, matches the heart-failure cohort at 180 days, and writes every subject's sequence.
"""

import json
import sys

import duckdb

from stablerisk.shared.codes.built_in import BUILT_IN


def _in_set(name):
    def prefixed(version):
        return "|".join(prefix.replace(".", "") for prefix in BUILT_IN[name][version])

    return (
        f"(system = 'icd9cm' AND regexp_matches(code, '^({prefixed('icd9')})') "
        f"OR system = 'icd10cm' AND regexp_matches(code, '^({prefixed('icd10')})'))"
    )


def _events(pattern, day, kind, system, columns):
    return f"""
        SELECT * FROM (
            SELECT ENROLID AS subject_id, strptime({day}, '%m/%d/%Y')::DATE AS date, unnest([{kind}]) AS kind,
                unnest([{system}]) AS system, unnest([{", ".join(columns)}]) AS code
            FROM read_csv(getvariable('claims') || '/{pattern}', all_varchar = true, union_by_name = true)
        ) WHERE code IS NOT NULL"""


def build(claims, out):
    version = "CASE WHEN DXVER = '0' THEN 'icd10cm' ELSE 'icd9cm' END,"
    diagnoses = [f"DX{place}" for place in range(1, 9)]
    parts = [
        _events(
            "outpat*", "SVCDATE", "'diagnosis'," * 4 + "'procedure'", version * 4 + "'cpt'", [*diagnoses[:4], "PROC1"]
        ),
        _events("inpat*", "DISDATE", "'diagnosis'," * 8, version * 8, diagnoses),
        _events("drug*", "SVCDATE", "'drug'", "'ndc'", ["NDCNUM"]),
    ]
    db = duckdb.connect(config={"temp_directory": out, "preserve_insertion_order": False, "memory_limit": "12GB"})
    paths = {name: f"{out}/{name}.parquet" for name in ("events", "sequences", "cohort")}
    db.execute("SET VARIABLE claims = ?", [claims])
    db.sql(" UNION ALL ".join(parts)).write_parquet(paths["events"])
    db.read_parquet(paths["events"]).create_view("events")
    db.read_csv(f"{claims}/demo.csv", all_varchar=True).create_view("people")
    db.execute(f"""
        CREATE TABLE codes AS SELECT *, row_number() OVER ()::INT AS id, {_in_set("heart_failure")} AS is_outcome,
            {_in_set("cad")} AS is_required
        FROM (SELECT DISTINCT system, code FROM events WHERE kind = 'diagnosis');
        CREATE TABLE subjects AS SELECT subject_id, max(date) AS last_event,
            min(date) FILTER (is_outcome) AS outcome, min(date) FILTER (is_required) AS required,
            list_sort(list(((date - DATE '1970-01-01') << 32) + id) FILTER (id IS NOT NULL)) AS entries
        FROM events LEFT JOIN codes USING (system, code) GROUP BY subject_id""")
    db.sql("""
        SELECT subject_id, [(e >> 32)::INT FOR e IN entries] AS days, [(e & 4294967295)::INT FOR e IN entries] AS codes
        FROM subjects""").write_parquet(paths["sequences"])
    db.sql("""
        WITH dated AS (
            SELECT *, outcome IS NOT NULL AS label, coalesce(outcome, last_event) - 180 AS day FROM subjects
        ), eligible AS (
            SELECT subject_id, label, day, SEX, DOBYR, date_trunc('month', day) AS month,
                list_unique([e >> 32 FOR e IN entries IF e >> 32 <= day - DATE '1970-01-01']) AS visits
            FROM dated JOIN people ON ENROLID = subject_id WHERE required <= day
        )
        SELECT * FROM eligible WHERE visits >= 11 WINDOW stratum AS (PARTITION BY SEX, DOBYR, visits, month)
        QUALIFY row_number() OVER (PARTITION BY SEX, DOBYR, visits, month, label ORDER BY hash(subject_id))
            <= least(count(*) FILTER (label) OVER stratum, count(*) FILTER (NOT label) OVER stratum)
        """).write_parquet(paths["cohort"])
    return {"rows": db.read_parquet(paths["cohort"]).count("*").fetchall()[0][0]}


if __name__ == "__main__":
    print(json.dumps(build(*sys.argv[1:])))
