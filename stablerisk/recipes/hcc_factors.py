"""The risk and protective factors of Li et al. (2023), and their picture of one patient."""

import pandas as pd

from stablerisk.pipeline import fitting
from stablerisk.pipeline.stages import Pipeline
from stablerisk.recipes.parts import Finding, Shown
from stablerisk.recipes.tables import Changes
from stablerisk.reporting import charts
from stablerisk.reporting.pages import Exhibit
from stablerisk.shared.stages.explanation import SubjectExplanation
from stablerisk.shared.study.file import with_overrides

# The diagnoses that the paper names: each one's code, the group in which it was found, and its place there.
_PUBLISHED = (
    ("Type 2 diabetes", "E11", "all", "near the top"),
    ("Obesity", "E66", "all", "near the top"),
    ("Rheumatoid arthritis in women", "M06", "F", "harmful"),
    ("Kidney stones in women", "N20", "F", "protective"),
)


def _rank(factors: pd.DataFrame, code: str, group: str) -> str:
    ranked = factors[factors.group == group].reset_index()
    places = ranked.index[ranked.feature == code]
    if places.empty:
        return "too few patients"
    return f"{places[0] + 1} of {len(ranked)}, with a contribution of {ranked.importance[places[0]]:+.3f}"


def _one_patient(subject: SubjectExplanation | None) -> Exhibit:
    title = "Figure 5. One patient"
    if subject is None:
        return Exhibit(title, "A real patient is shown only when asked for by id, with stablerisk explain --subject.")
    return Exhibit(title, "The tested case with the highest score.", pictures=(charts.heat_map(subject.entries),))


def shown(pipeline: Pipeline, model: Changes) -> Shown:
    """`model` has the changes to the study that give the model to explain."""
    explained = pipeline.about(with_overrides(pipeline.study, model))
    found = fitting.explain(explained, example_case=pipeline.ingest.result.simulated).result
    columns = ["group", "feature", "description", "importance", "patients"]
    factors = pd.DataFrame([factor.model_dump() for factor in found.factors], columns=columns)
    for name, code, group, published in _PUBLISHED:
        yield Finding(f"{name}: rank from the most harmful", published, _rank(factors, code, group))
    by_group = factors.groupby("group")
    ends = pd.concat([by_group.head(10), by_group.tail(5)]).drop_duplicates().sort_index()
    note = "RETAIN with transfer and the longest mask. These describe the model, not causes."
    yield Exhibit("Factors. Risk and protective codes", note, ends)
    yield _one_patient(found.subject)
