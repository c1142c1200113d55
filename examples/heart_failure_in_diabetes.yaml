# New heart failure in people with diabetes, by a phenotype with two routes, on the simulated claims of `make demo`.
name: Heart failure in diabetes
source: {format: marketscan, path: ../demo/claims}
cohort:
  outcome:
    name: heart failure
    any:
      - {set: heart_failure, setting: inpatient, position: primary}
      - {set: heart_failure, setting: outpatient, count: 2, days_apart: 30, within_days: 365}
  require:
    - {file: diabetes.csv, last_days: 730}
  design: {kind: landmark, every_months: 12, horizon_days: 365}
