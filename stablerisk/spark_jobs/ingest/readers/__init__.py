"""One reader for each source format. A reader says what some rows of one table mean.

It must ask for the same columns whatever the rows hold, because only those that it asks of no rows are parsed.
"""

from collections.abc import Callable

from stablerisk.shared.sources.cells import Cells
from stablerisk.shared.sources.parsed import Parsed
from stablerisk.spark_jobs.ingest.readers import marketscan, meds, mimic4, omop, synpuf, table
from stablerisk.spark_jobs.ingest.readers.base import Origin

READERS: dict[str, Callable[[Cells, Origin], Parsed]] = {
    "marketscan": marketscan.parse,
    "synpuf": synpuf.parse,
    "omop": omop.parse,
    "meds": meds.parse,
    "mimic4": mimic4.parse,
    "table": table.parse,
}
