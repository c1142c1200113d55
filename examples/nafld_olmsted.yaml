# Heart failure within five years in the Olmsted County NAFLD cohort (Allen et al. 2018): real patients.
# The data is nafld1, nafld2 and nafld3 of R's `survival` package (LGPL), saved as CSV. Times are days from the index.
name: Heart failure in the Olmsted County cohort
source:
  format: table
  path: nafld_olmsted
  day_zero: 2000-01-01
  subjects:
    file: nafld1.csv
    subject: id
    age: age
    sex: male
    male: [1]
    female: [0]
    death: futime
    death_if: {status: 1}
  follow_up: {file: nafld1.csv, subject: id, end: futime}
  events:
    - {file: nafld3.csv, subject: id, date: days, kind: diagnosis, code: event}
    - {file: nafld2.csv, subject: id, date: days, kind: lab, code: test, value: value}
cohort:
  outcome: {name: heart failure, codes: [heart failure]}
  min_visits: 0
  # The tables hold findings and not visits, so a first record says nothing of how long someone was observed.
  min_history_days: 0
  design: {kind: landmark, dates: [2000-01-01], horizon_days: 1825}
features: {kinds: [diagnosis, lab]}
