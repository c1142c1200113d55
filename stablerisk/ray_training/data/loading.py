"""Reading one worker's shard of a cohort and its sequences from the Delta tables."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from stablerisk.ray_training.data.histories import Histories, Rows
from stablerisk.shared.storage import tables


def _cohort_shard(cohort: UPath, shard: int, shards: int, split_only: bool) -> pd.DataFrame:
    schema = pa.schema(tables.open_table(cohort).schema().to_arrow())
    parts = [schema.empty_table()]
    for batch in tables.read_batches(cohort, rows=262_144):
        # A subject's rows, and a matched set, share one draw and so one shard.
        mine = (batch["draw"].to_numpy() * 2**40).astype(np.int64) % shards == shard
        used = batch["split"].is_valid().to_numpy(zero_copy_only=False) | (not split_only)
        parts.append(pa.table(batch.filter(mine & used)).cast(schema))
    found = pa.concat_tables(parts).sort_by([(name, "ascending") for name in ("draw", "subject_id", "prediction_date")])
    table = found.drop_columns(["attributes", "label", "match_id", "prediction_date", "days", "event"]).to_pandas()
    attributes = found["attributes"].combine_chunks()
    for name in pc.unique(attributes.keys).to_pylist():
        table[f"attribute:{name}"] = pc.map_lookup(attributes, name, "first").to_pandas()
    label, day = found["label"].cast(pa.float32()), found["prediction_date"].cast(pa.int32())
    return table.assign(label=label.to_numpy(), day=day.to_numpy(), importance=1.0)


def load_rows(inputs: dict, shard: int = 0, shards: int = 1, split_only: bool = True) -> Rows:
    table = _cohort_shard(UPath(inputs["cohort"]) / "cohort", shard, shards, split_only)
    tensors = UPath(inputs["tensors"])
    codes = tables.read_frame(tensors / "codes").sort_values("id", ignore_index=True)
    wanted = pd.Index(table.subject_id.unique())
    # Subjects are numbered as they are met; those without any visit come last.
    numbers, met = np.full(len(wanted), -1), 0
    subjects, days, ids = ([np.empty(0, np.int32)] for _ in range(3))
    for batch in tables.read_batches(tensors / "sequences", ["subject_id", "days", "codes"]):
        places = wanted.get_indexer(batch["subject_id"].to_numpy(zero_copy_only=False))
        mine = batch.filter(places >= 0)
        these = np.arange(met, met + len(mine), dtype=np.int32)
        numbers[places[places >= 0]], met = these, met + len(mine)
        subjects.append(np.repeat(these, pc.list_value_length(mine["days"]).to_numpy()))
        days.append(mine["days"].flatten().to_numpy())
        ids.append(mine["codes"].flatten().to_numpy())
    numbers[numbers < 0] = met
    histories = Histories.from_entries(codes, np.concatenate(subjects), np.concatenate(days), np.concatenate(ids))
    return Rows(histories, table.assign(subject=numbers[wanted.get_indexer(table.subject_id)]))
