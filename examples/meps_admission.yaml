# Next year's admission in AHRQ's Medical Expenditure Panel Survey: real people, each followed for two calendar years.
# Point source.path at a folder with the four tables below, made from AHRQ's public-use files.
name: Admission next year in MEPS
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
  min_visits: 0
  # At the end of a person's second year no follow-up is left, so those rows have no label.
  design: {kind: landmark, start: 2010-12-31, every_months: 12, horizon_days: 365}
