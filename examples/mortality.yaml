# Death within a year, among people of 65 and over with an admission in the year before, in CMS DE-SynPUF.
# Point source.path at a folder with the beneficiary and claims files, under the names that CMS gives them.
name: Death within a year of a recent admission
source: {format: synpuf, path: synpuf}
cohort:
  outcome: death
  require: [{set: admission, last_days: 365}]
  min_age: 65
  design: {kind: landmark, dates: [2008-12-31], horizon_days: 365}
