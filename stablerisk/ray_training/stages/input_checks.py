"""An input that nobody has is a mistake in the study or in the reading of its files, so it stops the run."""

from collections.abc import Iterable

import numpy as np

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.task import attribute
from stablerisk.shared.codes.number_names import series_name, table_series
from stablerisk.shared.errors import InputError
from stablerisk.shared.privacy import FEWEST_PEOPLE
from stablerisk.shared.study.settings import Features


def require_inputs(rows: Rows, features: Features, kinds_are_stated: bool, group: Group) -> None:
    for name in features.demographics:
        if not group.sum(rows.table[name].notna().sum()):
            raise InputError(
                f"Nobody in the cohort has a known {name}. Map it in `source`, or take {name} out of "
                "features.demographics."
            )
    histories = rows.histories
    used = rows.times_used(features.max_visits) @ histories.visits > 0
    for kind in (features.kinds or ()) if kinds_are_stated else ():
        if not group.sum((histories.codes.kind[used] == kind).sum()):
            raise InputError(
                f"Nobody in the cohort has an event of kind {kind} by their prediction date. Map such events in "
                f"`source`, or take {kind} out of features.kinds."
            )


def require_own_numbers(rows: Rows, columns: Iterable[str], group: Group) -> None:
    for column in columns:
        holders = [found.row for found in rows.numbers([series_name("latest", table_series(column))])]
        if group.sum(rows.table.subject_id.iloc[np.concatenate(holders)].nunique()) < FEWEST_PEOPLE:
            raise InputError(
                f"Fewer than {FEWEST_PEOPLE} people in the cohort have a value of '{column}' by their prediction date. "
                "Check the file's dates and ids, or take the column out of features.tables."
            )


def require_attributes(rows: Rows, key: str, names: Iterable[str], group: Group) -> None:
    """`sex` and `age_band` are the default groups, which a study without them need not switch off."""
    for name in sorted(set(names) - {"sex", "age_band"}):
        if not group.sum((attribute(rows.table, name) != "unknown").sum()):
            raise InputError(f"No subject of the cohort has the attribute '{name}', which {key} names.")
