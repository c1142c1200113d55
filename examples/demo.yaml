# A study that could be deployed, on simulated claims whose coding changes part way. `make demo` runs it.
name: New heart failure in coronary artery disease
source: {format: marketscan, path: ../demo/claims}
cohort:
  require: [cad]
  outcome: heart_failure
  design: {kind: landmark, start: 2013-12-31, every_months: 6, horizon_days: 180}
# The study is not told when the coding changes.
shift: auto
evaluate: {bootstrap: 100}
spark: {memory: 2g}
