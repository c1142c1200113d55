"""What the numbers are made from, out of the cells of an events frame."""

import polars as pl

from stablerisk.ray_training.data.series import lab_series
from stablerisk.shared.codes.source_codes import SourceCode
from stablerisk.shared.sources.care_settings import SETTING_WORDS
from stablerisk.shared.sources.cells import Cells
from stablerisk.shared.sources.distinct import Distinct
from stablerisk.shared.sources.records import SETTING


def care_columns(cells: Cells) -> pl.DataFrame:
    words = cells.lower("setting")
    cells.reject(words.where(lambda word: word and word not in SETTING_WORDS), "SETTING is no setting of care")
    return pl.DataFrame(
        {
            "setting": words.map(lambda word: SETTING_WORDS.get(word or "")).series(SETTING),
            "claim_start": cells.date("claim_start", "admitted").to_physical(),
            "amount": cells.number("amount", strict=True),
        }
    )


def lab_results(cells: Cells, columns: list[Distinct[SourceCode | None]], events: pl.DataFrame) -> pl.DataFrame:
    results = events.with_columns(value=cells.number("value"), unit=cells.text("unit").series(pl.String))
    labs = [column.map(lambda code: code if code and code.kind == "lab" else None) for column in columns]
    named = pl.concat(
        results.with_columns(
            system=lab.map(lambda code: code and code.system).series(pl.String),
            code=lab.map(lambda code: code and code.code).series(pl.String),
        ).drop_nulls(["code", "value"])
        for lab in labs
    )
    return named.with_columns(series=lab_series(pl.col("system"), pl.col("code"), pl.col("unit")))
