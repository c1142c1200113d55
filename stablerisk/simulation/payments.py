"""When simulated claims are paid, and so whether an extract holds them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablerisk.shared.days import day_number
from stablerisk.simulation.populations import POPULATIONS, Simulation
from stablerisk.simulation.visits import OUTPATIENT_CODES
from stablerisk.simulation.world import make_world


def dates(days: np.ndarray) -> pa.Array:
    return pa.array(days.astype(np.int32), pa.date32())


def _days(column: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(column.cast(pa.int32()))


def _replaced(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)


def _lags(rng: np.random.Generator, simulation: Simulation, count: int) -> np.ndarray:
    return rng.exponential(simulation.payment_lag_days, count).round()


def with_paid_dates(rng: np.random.Generator, simulation: Simulation, claims: pa.Table) -> pa.Table:
    """A table's second column is the day on which its care ended."""
    return claims.append_column("PDDATE", dates(_days(claims.column(1)) + _lags(rng, simulation, len(claims))))


def with_reversals(rng: np.random.Generator, simulation: Simulation, outpatient: pa.Table) -> pa.Table:
    """Add claims that name the first outcome in error, and for each a later one that takes the payment back."""
    world = make_world(simulation.population, simulation.world)
    outcome = world.index(POPULATIONS[simulation.population].outcomes[0].code)
    wrong = outpatient.filter(rng.random(len(outpatient)) < simulation.reversed_share)
    wrong = _replaced(
        wrong, "DX1", pc.if_else(pc.equal(wrong["DXVER"], "9"), world.icd9[outcome], world.icd10[outcome])
    )
    for position in range(2, OUTPATIENT_CODES + 1):
        wrong = _replaced(wrong, f"DX{position}", pa.nulls(len(wrong), pa.string()))
    wrong = _replaced(wrong, "NETPAY", pa.array(rng.uniform(50, 500, len(wrong)).round(2)))
    reversal = _replaced(wrong, "NETPAY", pc.negate(wrong["NETPAY"]))
    reversal = _replaced(reversal, "PDDATE", dates(_days(wrong["PDDATE"]) + _lags(rng, simulation, len(wrong))))
    return pa.concat_tables([outpatient, wrong, reversal])


def extracted(simulation: Simulation, claims: pa.Table) -> pa.Table:
    paid = claims.filter(_days(claims["PDDATE"]) <= day_number(simulation.last_day))
    return paid if simulation.paid_dates else paid.drop_columns("PDDATE")
