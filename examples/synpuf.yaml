# Heart failure in CMS DE-SynPUF, which CMS made from Medicare claims of 2008 to 2010.
# Point source.path at a folder with the beneficiary and claims files, under the names that CMS gives them.
name: Heart failure in DE-SynPUF
source: {format: synpuf, path: synpuf}
cohort:
  outcome: heart_failure
  min_visits: 1
  design:
    kind: landmark
    dates: [2008-07-01, 2009-01-01, 2009-07-01, 2010-01-01, 2010-07-01]
    horizon_days: 180
shift: {date: 2009-07-01}
train: {backbone: dipole, method: reweight}
