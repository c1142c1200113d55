"""How often drift dates a planted change to the month, and how often it cries wolf, over many simulated data sets.

The monthly counts are taken straight from the simulator, since Spark would take minutes for each data set.
"""

import argparse
from datetime import date

import pandas as pd
import pyarrow as pa

from stablerisk.shared.codes.features import feature_names
from stablerisk.simulation.claims import claims_tables
from stablerisk.simulation.patients import chunks
from stablerisk.simulation.populations import Simulation
from stablerisk.simulation.visits import ICD10_DAY
from stablerisk.spark_jobs.drift.change_points import Scan, busy_months


def monthly_counts(simulation):
    entries = pa.concat_tables(
        pa.table({"day": table.column(1).cast(pa.int32()), "code": table[column]}).drop_null()
        for tables in (claims_tables(simulation, patients) for patients in chunks(simulation))
        for table in (tables["outpat"], tables["inpat"])
        for column in table.column_names
        if column[2:].isdigit()
    ).to_pandas(strings_to_categorical=True)
    month = entries.day.to_numpy().astype("datetime64[D]").astype("datetime64[M]")
    counts = entries.assign(month=month, new=entries.day >= ICD10_DAY).groupby(["new", "code", "month"], observed=True)
    counts = counts.size().reset_index(name="count")
    counts["feature"] = [
        feature_names("diagnosis", "icd10cm" if new else "icd9cm", code, "", "", 3)[0]
        for new, code in zip(counts.new, counts.code, strict=True)
    ]
    return counts.pivot_table("count", "month", "feature", "sum", fill_value=0).to_period("M")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=10_000)
    patients = parser.parse_args().patients
    for shifts, runs in (((), 60), (("population",), 20), (("coding",), 20)):
        dated = others = 0
        for run in range(runs):
            day = date(2016, 1 + run % 12, 1)
            simulation = Simulation(patients=patients, shifts=shifts, shift_date=day, seed=run, world=1 + run % 4)
            found = Scan(busy_months(monthly_counts(simulation))).changes()
            planted = pd.Period(day, "M")
            dated += bool(shifts) and found[:1] == [planted]
            others += any(month != planted or not shifts for month in found)
        print(f"{shifts or 'no shift'}: of {runs} runs, {dated} dated to the month, {others} with a false alarm")


if __name__ == "__main__":
    main()
