# Run it with: stablerisk run THIS_FILE
{% if blanks %}
# First fill in each null. The files do not tell: {{ blanks | join(", ") }}
{% endif %}
name: {{ draft.question.name }}
seed: 0

source:
  format: {{ draft.format }}
  path: {{ quoted(path) }}  # a relative path starts at this file
  # date_order: month_first  # asked for only if dates such as 01/02/2015 could be read both ways
{% if draft.column_map %}
{% if draft.layout == "plain tables" %}
  # These columns were guessed from their names and their first rows. Check each one.
{% else %}
  # The columns of {{ draft.layout }}.
{% endif %}
  {{ as_yaml(draft.column_map) | indent(2) }}
{% for name in unused %}
  # Not read: {{ quoted(name) }}
{% endfor %}
{% endif %}

cohort:
  # A built-in set; codes such as {icd9: [428], icd10: [I50]}, or {codes: [...]} of any other system; a code list,
  # {file: codes.csv}; or death, admission, emergency_visit or {paid_above: 50000}. `any` and `all` combine rules.
{% if draft.question.comment %}
  # {{ draft.question.comment }}
{% endif %}
  {{ as_yaml({"outcome": draft.question.outcome}) | indent(2) }}
  require: []  # rules that must be met by the prediction date, e.g. [cad]
  exclude: []
  min_visits: 1
{% if draft.day_zero %}
  min_history_days: 0  # follow-up begins on day 0, and earlier events are in the record
{% else %}
  # min_history_days: 365  # the default for a first diagnosis, so that old cases are not taken for new
{% endif %}
  # A landmark design predicts for everyone eligible on `dates`, `every_months`, or at an `index` event.
  {{ as_yaml({"design": draft.question.design}) | indent(2) }}

features:
  # Every kind of event is an input, unless you choose from diagnosis, procedure, drug, lab and other.
  # kinds: [diagnosis]
  code_length: 3
{% if draft.column_map %}
  demographics: [{{ draft.demographics | join(", ") }}]  # of age, sex, race and marital_status
{% endif %}

# To adapt to a change in coding or patients, name its date, or write `shift: auto`.
# shift: {date: 2015-10-01}

train:
  backbone: auto  # the best of logistic regression and boosting, or their blend; also gru, retain, my_package:MyModel
  method: auto  # how to adapt to `shift`

# To compare the model with a score in use, and to judge it on the share of patients that a team can act on:
# evaluate: {scores: [charlson], capacity: 0.05}

# The days that claims take to arrive are estimated from the data, and later months count as incomplete. To set them:
# retrain: {claims_lag_days: 90}
