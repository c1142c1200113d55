"""One file for each cohort design. A design turns timelines into labelled, split rows, and says who fell out."""

from stablerisk.spark_jobs.designs import case_control, horizon, landmark

DESIGNS = {"landmark": landmark.build, "case_control": case_control.build, "horizon": horizon.build}
