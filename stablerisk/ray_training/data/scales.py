"""The numbers that a model reads, and how each is brought to a common scale."""

from dataclasses import dataclass

import numpy as np

from stablerisk.ray_training.data.histories import Rows
from stablerisk.shared.codes.number_names import is_result, is_total_ever


@dataclass(frozen=True)
class Scale:
    """Of a number's asinh, which is like its logarithm but takes 0 and less."""

    centre: float
    spread: float


def _scaled(values: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The outer asinh reins in a mistyped result, yet keeps every two values apart, as a cut would not."""
    return np.asarray(2 * np.arcsinh((np.arcsinh(values) - centre) / spread / 2), np.float32)


def _columns(scales: dict[str, Scale]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([each.centre for each in scales.values()]), np.array([each.spread for each in scales.values()])


def when_absent(scales: dict[str, Scale]) -> np.ndarray:
    """The inputs of someone who has none of the numbers: no care, and every result at its centre."""
    of_zero = _scaled(np.zeros(len(scales)), *_columns(scales))
    return np.where([is_result(name) for name in scales], np.float32(0), of_zero)


def number_inputs(rows: Rows, scales: dict[str, Scale], history_days: int | None = None) -> np.ndarray:
    """Rows x `scales`. The care of a record that is longer than `history_days` is cut to that share of it."""
    centre, spread = _columns(scales)
    inputs = np.tile(when_absent(scales), (len(rows), 1))
    is_of_whole_record = np.array([is_total_ever(name) for name in scales], bool)
    share = history_days / np.maximum(rows.history_days(), history_days) if history_days else np.ones(len(rows))
    for found in rows.numbers(list(scales)):
        value = found.value * np.where(is_of_whole_record[found.column], share[found.row], 1).astype(np.float32)
        inputs[found.row, found.column] = _scaled(value, centre[found.column], spread[found.column])
    return inputs
