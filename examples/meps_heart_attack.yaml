# A first heart attack in AHRQ's Medical Expenditure Panel Survey, whose codes change to ICD-10 in January 2016.
# Point source.path at a folder with the four tables below, made from AHRQ's public-use files.
name: First heart attack in MEPS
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
  outcome: myocardial_infarction
  min_age: 40
  min_visits: 0
  # January 1st is 364 days before December 31st.
  min_history_days: 364
  design: {kind: landmark, start: 2010-12-31, every_months: 12, horizon_days: 365}
