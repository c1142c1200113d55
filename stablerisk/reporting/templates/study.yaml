# Run it with: stablerisk run THIS_FILE
name: {{ "heart-failure" if outcome == "heart_failure" else "my-study" }}
seed: 0

source:
  format: {{ format }}
  path: {{ flow(path) }}  # relative to this file
  # date_order: month_first  # asked for only if dates such as 01/02/2015 could be read both ways
{% if map %}
  # These columns were guessed from their names. Check each one.
{% for key, value in map.items() if key != "events" %}
  {{ key }}: {{ flow(value) }}
{% endfor %}
  events:
{% for table in map.events %}
    - {{ flow(table) }}
{% endfor %}
{% endif %}

cohort:
  # A built-in set, prefixes such as {icd9: ["428"], icd10: ["I50"]}, or {codes: [...]} of any other system.
{% if outcome != "heart_failure" %}
  # The source has no ICD codes, so one of its own stands in here. Replace it with your outcome.
{% endif %}
  outcome: {{ flow(outcome) }}
  require: []  # sets that must have been seen by the prediction date, e.g. [cad]
  exclude: []
  min_visits: 1
  design:
    kind: landmark  # everyone active on each date; the design to deploy
{% if offsets %}
    dates: [2000-01-01]  # day 0
    horizon_days: 1825
{% else %}
    every_months: {{ 3 if format == "mimic4" else 12 if format == "omop" else 6 }}  # or dates: [2014-01-01, 2015-01-01]
    horizon_days: {{ 180 if format in ("marketscan", "synpuf") else 365 }}
{% endif %}

features:
  kinds: [diagnosis]  # also procedure, drug, lab, other
  code_length: 3

# To adapt to a change in coding or patients, name its date, or write `shift: auto`.
# shift: {date: 2015-10-01}

train:
  backbone: gru
  method: auto

# For `stablerisk retrain`: the days that claims take to arrive.
# retrain: {claims_lag_days: 90}
