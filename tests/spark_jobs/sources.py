"""Reading a source with no engine and no workspace."""

from dataclasses import dataclass

import polars as pl

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.records import CLAIMS
from stablerisk.shared.sources.source_files import survey
from stablerisk.shared.study.source import Source
from stablerisk.spark_jobs.ingest import audit
from stablerisk.spark_jobs.ingest.blocks import plan_blocks
from stablerisk.spark_jobs.ingest.reading import read_block


@dataclass
class Read:
    # One row for each code of each claim, before visits are linked and reversals netted.
    events: pl.DataFrame
    claims: pl.DataFrame
    people: pl.DataFrame
    enrolment: pl.DataFrame
    rejects: pl.DataFrame
    rows: int
    skipped: dict[str, str]

    def of(self, *columns):
        return sorted(self.events.select(columns).rows(), key=repr)


def read_source(folder, format="marketscan", **settings):
    source = Source(format=format, path=str(folder), **settings)
    files, skipped = survey(source, {})
    parts = []
    tallies = {}
    for block in plan_blocks(source, files, files):
        for records, tally in read_block(source, block):
            parts.append(records)
            tallies[block.file.id] = tallies[block.file.id] + tally if block.file.id in tallies else tally
    if complaint := audit.check(tallies, source, files):
        raise InputError(complaint)
    claims = pl.concat([CLAIMS.to_frame(), *(part.claims for part in parts)], how="diagonal")
    codes = pl.concat(part.codes for part in parts).unique().rename({"unit": "code_unit", "value": "code_value"})
    events = claims.explode("codes", "positions").rename({"codes": "key", "positions": "position"})
    assert set(events["key"].drop_nulls()) == set(codes["key"])
    return Read(
        events.join(codes, on="key"),
        claims,
        *(pl.concat(getattr(part, name) for part in parts) for name in ("people", "enrolment", "rejects")),
        sum(tally.rows for tally in tallies.values()),
        skipped,
    )
