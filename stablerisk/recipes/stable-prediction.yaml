# Lee, Yin and Zhang (2023): heart failure in patients with coronary artery disease, across the change to ICD-10.
name: stable-prediction
source: {format: marketscan, path: claims}
cohort:
  require: [cad]
  outcome: heart_failure
  min_visits: 11
  min_history_days: 0
  design: {kind: case_control, window_days: 180}
# The paper's comparison gives its models diagnoses alone.
features: {kinds: [diagnosis], derived: [], demographics: [], time: false}
shift: {date: 2015-10-01, adapt_until: 2015-12-31}
# Its networks have no penalty on codes, and its weights aim at the cohort's own post-shift training set.
train: {backbone: dipole, method: reweight, sparsity: 0, weights: {target: adapt}}
evaluate: {by: [sex], bootstrap: 500}
# It takes the claims as complete.
retrain: {claims_lag_days: 0}
