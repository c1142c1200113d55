# Li et al. (2023): hepatocellular carcinoma within ten years of NAFLD, which two abnormal ALT values define.
name: hcc-in-nafld
source: {format: marketscan, path: claims}
cohort:
  outcome: hcc
  min_age: 18
  min_history_days: 365
  exclude: [alcohol, chronic_hepatitis]
  exclude_ever: [hepatitis_b, hepatitis_c]
  folds: 5
  design:
    kind: horizon
    index: abnormal_alt
    index_at: first
    horizon_days: 3650
    min_lead_days: 730
    min_follow_up_days: 1825
    mask_days: 182
    match: propensity
# The paper also has race and marital status, which MarketScan lacks. Add them for a source that has them.
features: {kinds: [diagnosis, drug, lab], derived: [], demographics: [age, sex]}
train: {backbone: retain, method: none, baselines: false}
# It ranks a code by its mean over a patient's visits, and takes the records as complete.
evaluate: {by: [sex], contribution: mean, bootstrap: 500}
retrain: {claims_lag_days: 0}
