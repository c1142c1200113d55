name: stored
source: {format: marketscan, path: claims}
cohort:
  outcome: heart_failure
  design: {kind: landmark, dates: [2013-01-01], every_months: 3, horizon_days: 365}
  exclude: [{icd9: ["140"], icd10: [C00]}]
  min_age: 40
train: {backbone: gru, method: none, hidden: 8, epochs: 30, learning_rate: 0.02, sparsity: 0, baselines: false}
evaluate: {bootstrap: 50}
