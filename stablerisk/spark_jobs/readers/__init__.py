"""One reader for each source format. A reader says what the rows of one sheet mean."""

from collections.abc import Callable

from stablerisk.spark_jobs.readers import marketscan, meds, mimic4, omop, synpuf, table
from stablerisk.spark_jobs.sheet import Parsed, Sheet

READERS: dict[str, Callable[[Sheet], Parsed]] = {
    "marketscan": marketscan.parse,
    "synpuf": synpuf.parse,
    "omop": omop.parse,
    "meds": meds.parse,
    "mimic4": mimic4.parse,
    "table": table.parse,
}
