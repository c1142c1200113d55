"""One file for each cohort design. A design turns a bucket's timelines into labelled rows, and says who fell out."""

from collections.abc import Callable

from stablerisk.shared.stages.cohort import CohortRequest
from stablerisk.spark_jobs.cohort.designs import case_control, horizon, landmark, table
from stablerisk.spark_jobs.cohort.designs.base import Design

DESIGNS: dict[str, Callable[[CohortRequest], Design]] = {
    "landmark": landmark.for_purpose,
    "case_control": case_control.for_purpose,
    "horizon": horizon.HorizonDesign,
    "table": table.TableDesign,
}
