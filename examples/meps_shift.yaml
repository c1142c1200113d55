# The main comparison of Lee, Yin and Zhang (2023) on a real change of coding: AHRQ's Medical Expenditure Panel Survey,
# whose codes are ICD-9 to 2015 and ICD-10 from 2016. Run it with `stablerisk compare`.
# Point source.path at a folder with the four tables below, made from AHRQ's public-use files.
name: Admission next year in MEPS, across the change to ICD-10
source:
  format: table
  path: meps
  subjects: {file: people.parquet, subject: person_id, sex: sex, birth_year: birth_year}
  follow_up: {file: people.parquet, subject: person_id, start: start, end: end}
  events:
    - {file: visits.parquet, subject: person_id, date: date, setting: setting}
    - {file: diagnoses.parquet, subject: person_id, date: date, setting: setting, code: code, system_column: system}
    - {file: conditions.parquet, subject: person_id, date: date, code: code, system_column: system}
cohort:
  outcome: admission
  min_age: 18
  # A day short of a year, so that the labels of December 2016 are known before the test's date, December 31st, 2017.
  design: {kind: landmark, start: 2010-12-31, every_months: 12, horizon_days: 364}
shift: {date: 2016-01-01, adapt_until: 2017-12-30}
# As in the paper, the models see diagnoses alone, and the networks have no penalty on codes.
features: {kinds: [diagnosis], derived: [], demographics: [], time: false}
train: {backbone: dipole, sparsity: 0}
evaluate: {by: [], bootstrap: 1000}
compare: {methods: [none, reweight, dg, adadiag, post_only]}
