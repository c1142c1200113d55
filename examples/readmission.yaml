# Readmission within 30 days of each discharge, in CMS DE-SynPUF. A transfer is part of the same stay.
# Point source.path at a folder with the beneficiary and claims files, under the names that CMS gives them.
name: Readmission within 30 days
source: {format: synpuf, path: synpuf}
cohort:
  outcome: admission
  design: {kind: landmark, index: admission, each: true, horizon_days: 30}
