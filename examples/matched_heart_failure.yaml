# The matched heart-failure study of Lee, Yin and Zhang (2023), on the simulated claims of `make demo`.
name: Heart failure in coronary artery disease
source: {format: marketscan, path: ../demo/claims}
cohort:
  require: [cad]
  outcome: heart_failure
  min_visits: 11
  design:
    kind: case_control
    window_days: 180
    # The paper matches exactly, which takes its million patients.
    coarsen: {birth_year: 10, visits: 5}
shift: {date: 2015-10-01}
# The report sets the weighted model beside the same one without weights.
train: {backbone: dipole, method: reweight}
