"""Models, scores and remedies under the names that a reader knows."""

from collections.abc import Iterable

from stablerisk.shared.stages.training import Procedure
from stablerisk.shared.study.settings import Features
from stablerisk.shared.wording import joined

_BACKBONES = {
    "auto": "the blend",
    "logistic": "logistic regression",
    "boosting": "gradient boosting",
    "gru": "a GRU network",
    "lstm": "an LSTM network",
    "dipole": "a Dipole network",
    "retain": "a RETAIN network",
    "concare": "a ConCare network",
    "stagenet": "a StageNet network",
    "transformer": "a transformer",
    "deephit": "a DeepHit network",
}
_REMEDIES = {
    "crosswalk": "reading new codes as those that they replaced",
    "pooled": "learning from the first outcomes after the shift as well",
    "finetune": "training further on the first outcomes after the shift",
    "post_only": "learning only from outcomes after the shift",
    "recalibrate": "resetting the level of the risks",
    "balance": "weighting earlier patients to resemble later ones",
    "reweight": "learning a weight for each earlier patient",
    "dg": "training the network to ignore the year",
    "adadiag": "training the network to ignore the shift",
}
_INPUTS = {
    "diagnosis": "diagnoses",
    "procedure": "procedures",
    "drug": "drugs",
    "lab": "lab tests",
    "other": "other events",
    "care": "the use of care",
    "marital_status": "marital status",
}
_SCORES = {"charlson": "the Charlson index", "elixhauser": "the Elixhauser index"}
_CHANGES = {"population": "the mix of patients changed", "coding": "the same patients' care was coded differently"}


def backbone_in_words(name: str) -> str:
    """
    >>> backbone_in_words("boosting, no adaptation"), backbone_in_words("my_package:Model")
    ('gradient boosting, no adaptation', 'my_package:Model')
    """
    family, comma, variant = name.partition(",")
    return _BACKBONES.get(family, family) + comma + variant


def blend_in_words(members: Iterable[tuple[str, float]]) -> str:
    """
    >>> blend_in_words([("logistic", 0.2), ("boosting", 0.8)])
    'a blend of logistic regression (20%) and gradient boosting (80%)'
    """
    shares = {backbone_in_words(backbone): share for backbone, share in members}
    if len(shares) == 1:
        return next(iter(shares))
    return f"a blend of {joined([f'{name} ({share:.0%})' for name, share in shares.items()])}"


def model_in_words(procedure: Procedure) -> str:
    return blend_in_words((member.backbone, member.share) for member in procedure.members)


def inputs_in_words(features: Features) -> str:
    names = [*(features.kinds or ()), *(["care"] if "care" in features.derived else []), *features.demographics]
    return joined([_INPUTS.get(name, name) for name in names])


def remedy_in_words(remedies: str) -> str:
    """Of one method, or of several with commas between them."""
    return ", or ".join(_REMEDIES.get(each, each) for each in remedies.split(", "))


def adaptation_in_words(procedure: Procedure) -> str | None:
    """What was done about a shift, or None if nothing was."""
    if procedure.weighting and procedure.weighting.why_equal and not procedure.auto:
        return None
    used = [step.remedy for step in procedure.auto.steps if step.kept] if procedure.auto else [procedure.method]
    return joined([remedy_in_words(each) for each in used]) if used and used != ["none"] else None


def score_in_words(name: str) -> str:
    """
    >>> score_in_words("charlson with age and sex"), score_in_words("RAF")
    ('the Charlson index with age and sex', 'RAF')
    """
    score, word, rest = name.partition(" with ")
    return _SCORES.get(score, score) + word + rest


def kinds_in_words(kinds: Iterable[str]) -> str:
    """Of a change in the data."""
    return ", and ".join(_CHANGES[kind] for kind in kinds) or "the mix of codes changed"
