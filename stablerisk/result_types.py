"""What each command returns, which is also what `--json` prints. Paths and dates are text."""

from typing import Any, Literal, NotRequired, TypedDict

# A stage's typed result, or a piece of one, as JSON. Its keys are the fields of a class in `shared.stages`.
Record = dict[str, Any]
# `auroc`, `auroc_low`, `auroc_high`, `auprc` and so on.
FlatMetrics = dict[str, float]


class Initialised(TypedDict):
    study: str
    format: str
    # What the files were taken for, in words.
    layout: str
    # The keys that are left for the user to fill in.
    blanks: list[str]
    warnings: list[str]


class Simulated(TypedDict):
    path: str
    simulated: bool
    settings: Record
    rows: dict[str, int]
    files: list[str]


class ClaimsLag(TypedDict):
    days: int
    why: str
    complete_until: str


class Ingested(TypedDict):
    events: str
    subjects: str
    follow_up: str
    rejects: str
    netted: str
    quality: Record
    claims_lag: ClaimsLag
    simulated: bool
    warnings: list[str]
    # Seconds spent in each stage that had to run.
    ran: dict[str, float]


class Step(TypedDict):
    step: str
    rows: int
    subjects: int


class Cohorted(Ingested):
    cohort: str
    code_counts: str
    definition: list[str]
    attrition: list[Step]
    splits: dict[str, dict[str, int]]
    rule_matches: list[Record]
    judged_from: str | None
    # Of a matched design.
    cases: NotRequired[int]
    cases_without_control: NotRequired[int]
    balance: NotRequired[list[Record]]
    shift: NotRequired[dict[str, str]]


class Comparison(TypedDict):
    """With one score, on the tested rows that have it. The figures are missing if those are all of one class."""

    rows: int
    rows_without: int
    model: NotRequired[FlatMetrics]
    score: NotRequired[FlatMetrics]
    lead: NotRequired[FlatMetrics]


class Finding(TypedDict):
    topic: str
    text: str


class Worry(TypedDict):
    kind: str
    text: str


class PlainVerdict(TypedDict):
    """The sentences that the report opens with."""

    headline: str
    findings: list[Finding]
    worries: list[Worry]
    # The split that they rest on, or None if none has enough cases.
    split: str | None


class Trained(Cohorted):
    verdict: PlainVerdict
    # From `run`. Each has `name`, `odds_ratio`, `share` and `is_use_of_care`.
    risk_factors: NotRequired[list[Record]]
    model: str
    predictions: str
    report: str
    threshold: float
    # By split; baselines by split and then by name.
    metrics: dict[str, FlatMetrics]
    baselines: dict[str, dict[str, FlatMetrics]]
    # What `train.backbone: auto` chose.
    backbone: NotRequired[Record]
    # By split: the gain from the `backbone` over plain boosting, and from `adaptation`.
    gains: NotRequired[dict[str, dict[str, FlatMetrics]]]
    # Each by test split; comparisons then by score, and groups by attribute.
    capacity: dict[str, FlatMetrics]
    comparisons: dict[str, dict[str, Comparison]]
    groups: dict[str, dict[str, list[Record]]]
    auto: NotRequired[Record]
    weighting: NotRequired[Record]
    outcome_drift: NotRequired[FlatMetrics]
    csv: NotRequired[str]


class Validated(Cohorted):
    """All figures but `recalibration` are of the model as it came, on every labelled row that it never saw."""

    verdict: PlainVerdict
    # With `recalibrate`, the new folder.
    model: str
    predictions: str
    report: str
    first_date: str
    last_date: str
    rows_left_out: int
    metrics: FlatMetrics
    capacity: FlatMetrics
    comparisons: dict[str, Comparison]
    groups: dict[str, list[Record]]
    # None if the model's folder does not describe its population.
    populations: Record | None
    recalibration: NotRequired[Record]


class Tuned(Ingested):
    best: Record
    loss: float
    trials: list[Record]


class Compared(Ingested):
    summary: list[Record]
    differences: list[Record]
    friedman: list[Record]
    groups: list[Record]
    fits: list[Record]
    report: str
    csv: str


class Drifted(Ingested):
    changes: list[Record]
    monthly: str
    outcome_rate: Record | None
    # The model whose scores each change's `effect` is about.
    model: NotRequired[str | None]
    report: str


class Explained(Ingested):
    exact: bool
    factors: list[Record]
    subject: NotRequired[Record]
    report: str
    csv: str


class Exported(Ingested):
    meds: str
    ids_hashed: bool


class Reproduced(Ingested):
    # Each has `figure`, `published` and `ours`.
    findings: list[Record]
    report: str
    csv: str


class Figures(TypedDict):
    """What the history keeps of a model's health."""

    observed_to_expected: float | None
    auroc: float | None
    mean_risk: float | None
    unknown_share: float | None
    # Their kinds.
    alerts: list[str]


class Health(TypedDict):
    # Each has `kind`, `since`, `what`, `action`, `sizes`, and `acknowledged`, which is a date or None.
    alerts: list[Record]
    report: str
    model_version: str
    followed_until: str
    figures: Figures
    level: Record | None
    outcomes: list[Record]
    accuracy: list[Record]
    scores: list[Record]
    groups: list[Record]
    volume: list[Record]


class Monitored(Ingested, Health):
    model: str


class Verdict(TypedDict):
    """A retraining run's outcome. A date that was done before has only `action` and `model`."""

    action: Literal["promoted", "proposed", "kept", "not_promoted", "up_to_date"]
    model: str | None
    reason: NotRequired[str]
    judged_from: NotRequired[str]
    contest: NotRequired[Record]
    changes: NotRequired[list[Record]]
    cohort: NotRequired[str]
    # The model that waits for approval.
    candidate: NotRequired[str]
    # Of the model that was in service before the run, or else of the first one.
    monitor: NotRequired[Health]


class Retrained(Ingested, Verdict):
    pass


class Scored(Ingested):
    predictions: str
    model: str
    model_version: str
    rows: int
    unseen_share: float
    # The file that `out` named, and the people on it.
    work_list: NotRequired[str]
    listed: NotRequired[int]
    # The run that made the first model, if this command had to start it.
    retraining: Verdict | None


class Acknowledged(TypedDict):
    # Each has `time`, `as_of`, `kind`, `what` and `note`.
    acknowledgements: list[Record]


class History(Acknowledged):
    history: list[Record]
    model: str | None


class RolledBack(TypedDict):
    action: Literal["rolled_back"]
    model: str | None


class Approved(TypedDict):
    action: Literal["promoted"]
    model: str | None


class Pruned(TypedDict):
    pruned: list[str]
    model: str | None
