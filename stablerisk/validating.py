"""The steps of `validate`. All that it knows of the model comes from the model's folder."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from upath import UPath

from stablerisk import result_types as shown
from stablerisk import results
from stablerisk.pipeline import cohort_checks, fitting, model_question, scores
from stablerisk.pipeline.stages import Output, Pipeline
from stablerisk.reporting import pages
from stablerisk.reporting.verdict.evidence import Evidence, of_validation
from stablerisk.shared.errors import InputError
from stablerisk.shared.stages.evaluation import Metrics
from stablerisk.shared.stages.validation import (
    UNKNOWN_CODES,
    Population,
    RecalibrateRequest,
    ValidateRequest,
    ValidateResult,
)
from stablerisk.shared.storage import model_files
from stablerisk.shared.storage.files import locate, read_bytes, write_bytes, write_json
from stablerisk.shared.storage.model_files import DESCRIPTION, POPULATION, VOCABULARY, Description
from stablerisk.shared.storage.workspace import digest
from stablerisk.shared.study.cohort import Cohort
from stablerisk.shared.study.model import Study
from stablerisk.shared.study.sentences import describe

_MANIFEST = "manifest.json"
_CARD = "card.html"
# They need a threshold, which a model's folder does not have.
_AT_A_THRESHOLD = ("accuracy", "precision", "recall")
# In standard deviations.
_MANY_MORE_UNKNOWN = 0.25
_NO_POPULATION = (
    "The model's folder does not describe the people that it was fitted on, as those of stablerisk 0.2.0 do not. "
    "So the populations cannot be compared."
)
_MAY_OVERLAP = "The model was fitted on this source, and does not say on which rows. If on these, it looks too good."


@dataclass(frozen=True)
class _Folder:
    path: UPath
    description: Description
    files: dict[str, bytes]
    # Empty if the folder has none.
    manifest: dict[str, Any]

    @classmethod
    def read(cls, place: str | Path) -> "_Folder":
        path = locate(place)
        description = model_files.read_description(path)
        others = {name: read_bytes(path / name) for name in (DESCRIPTION, POPULATION, _MANIFEST)}
        files = model_files.read_files(path, description) | {name: each for name, each in others.items() if each}
        try:
            if POPULATION in files:
                Population.model_validate_json(files[POPULATION])
        except ValidationError:
            raise model_files.damaged(path, POPULATION) from None
        try:
            manifest = json.loads(files[_MANIFEST]) if _MANIFEST in files else {}
            if manifest and not {"cohort", "source"} <= manifest["study"].keys():
                raise KeyError
        except (ValueError, KeyError, TypeError, AttributeError):
            raise model_files.damaged(path, _MANIFEST) from None
        return cls(path, description, files, manifest)

    @property
    def cohort(self) -> Cohort | None:
        """None also if the rules of an earlier release are refused today."""
        try:
            return Cohort.model_validate(self.manifest["study"]["cohort"]) if self.manifest else None
        except ValidationError:
            return None

    def with_its_inputs(self, study: Study) -> Study:
        try:
            stored = json.loads(self.files[VOCABULARY])["features"]
            features = replace(study.features, kinds=tuple(stored["kinds"]), derived=tuple(stored.get("derived", ())))
        except (ValueError, KeyError, TypeError):
            raise model_files.damaged(self.path, VOCABULARY) from None
        return study.model_copy(update={"features": features, "shift": None})

    def is_of(self, study: Study) -> bool:
        """Whether the model was fitted on the study's own files."""

        def places(source: dict[str, Any]) -> tuple[str | None, ...]:
            return source.get("path"), source.get("catalog"), (source.get("subjects") or {}).get("file")

        ours = study.dump("source")["source"]
        return (
            bool(self.manifest) and any(places(ours)[:2]) and places(self.manifest["study"]["source"]) == places(ours)
        )

    def copy_into(self, pipeline: Pipeline) -> UPath:
        """A cluster sees the workspace, and may not see the folder."""
        key = digest({name: model_files.checksum(content) for name, content in self.files.items()})
        copy = pipeline.workspace.folder("validated_models", key)
        for name, content in self.files.items():
            if read_bytes(copy / name) != content:
                write_bytes(copy / name, content)
        return copy


def _require_recalibratable(folder: _Folder, study: Study) -> None:
    if study.cohort.design.kind not in ("landmark", "table"):
        raise InputError(
            f"A {study.cohort.design.kind} design chooses its rows by their outcome, so it has no absolute risk to "
            "recalibrate to. Use a landmark design."
        )
    if folder.description.format < model_files.FORMAT:
        raise InputError(
            "The model is from stablerisk 0.2.0, and its folder may name codes that fewer than 11 people have. "
            "It can be validated, but not recalibrated into a new folder. Train it again with this release."
        )


def _document(pipeline: Pipeline, folder: _Folder, validated: Output[ValidateResult], page: UPath) -> None:
    """The new folder's card is the validation's page, beside the card of the model that it came from."""
    model = validated.folder / "model"
    if read_bytes(model / _MANIFEST):
        return
    write_bytes(model / _CARD, page.read_bytes())
    if first_card := read_bytes(folder.path / "original_card.html") or read_bytes(folder.path / _CARD):
        write_bytes(model / "original_card.html", first_card)
    study = folder.manifest.get("study", {}) | pipeline.study.dump("name", "seed", "source", "cohort", "evaluate")
    manifest = {name: each for name, each in folder.manifest.items() if name != "tables"} | {
        "version": validated.key,
        "recalibrates": folder.description.about.get("version"),
        "study": study,
        "claims_lag_days": pipeline.span.lag_days,
        "simulated": pipeline.ingest.result.simulated or bool(folder.description.about.get("simulated")),
    }
    write_json(model / _MANIFEST, manifest)


def _findings(result: ValidateResult) -> list[str]:
    found = []
    for each in result.differences.overall if result.differences else []:
        if each.name == UNKNOWN_CODES and each.standardised >= _MANY_MORE_UNKNOWN:
            found.append(
                f"{each.here:.0%} of the codes here are unknown to the model, against {each.fitted_on:.0%} where it "
                "was fitted. Recalibration cannot make up for them."
            )
    if result.recalibration and (result.recalibration.lead.log_loss.high or 0) >= 0:
        found.append("The recalibrated model is not clearly better than the model as it came.")
    return found


def _figures(metrics: Metrics) -> shown.FlatMetrics:
    return {name: value for name, value in metrics.as_json().items() if not name.startswith(_AT_A_THRESHOLD)}


def _result(
    data: shown.Cohorted, validated: Output[ValidateResult], evidence: Evidence, folder: _Folder, page: UPath
) -> shown.Validated:
    result = validated.result
    found: shown.Validated = {
        **data,
        "verdict": results.of_verdict(evidence),
        "model": str(folder.path),
        "predictions": str(validated.folder / "predictions"),
        "report": str(page),
        "first_date": str(result.population.first_date),
        "last_date": str(result.population.last_date),
        "rows_left_out": result.rows_left_out,
        "metrics": _figures(result.metrics),
        "capacity": results.of_capacity(result.details),
        "comparisons": results.of_comparisons(result.details),
        "groups": results.of_groups(result.details),
        "populations": results.record(result.differences) if result.differences else None,
    }
    if line := result.recalibration:
        found["model"] = str(validated.folder / "model")
        found["recalibration"] = results.record(line, "intercept", "slope", "learned_slope") | {
            "before": _figures(line.before),
            "after": _figures(line.after),
            "lead": line.lead.as_json(),
        }
    return found


def validate(asked: Pipeline, model: str | Path, recalibrate: bool) -> shown.Validated:
    folder = _Folder.read(model)
    theirs = folder.cohort
    warnings = model_question.check(theirs, folder.description.horizon_days, asked.study.cohort)
    if recalibrate:
        _require_recalibratable(folder, asked.study)
    pipeline = asked.about(folder.with_its_inputs(asked.study))
    study = pipeline.study
    cohort = pipeline.cohort()
    cohort_checks.require_rows(cohort.result)
    request = (RecalibrateRequest if recalibrate else ValidateRequest)(
        cohort=pipeline.cohort_tables(cohort),
        model=pipeline.relative(folder.copy_into(pipeline)),
        evaluate=scores.evaluation(pipeline),
        scores=scores.table_of(pipeline, cohort),
        design=study.cohort.design.kind,
        shared_dates=fitting.has_shared_dates(study),
        seed=study.seed,
        simulated=pipeline.ingest.result.simulated,
        same_place=folder.is_of(study),
    )
    validated = pipeline.stage(request)
    warnings += validated.result.warnings
    warnings += _findings(validated.result)
    warnings += results.score_warnings(scores.of_cohort(pipeline, cohort), [validated.result.details])
    if folder.description.about.get("simulated") and not request.simulated:
        warnings.append("The model was fitted on simulated data.")
    if POPULATION not in folder.files:
        warnings += [_NO_POPULATION, _MAY_OVERLAP] if request.same_place else [_NO_POPULATION]
    data = results.of_cohort(pipeline, cohort, *warnings)
    version = str(folder.description.about.get("version", ""))
    evidence = of_validation(study, pipeline.ingest.result, cohort.result, validated.result)
    page = pages.validation_report(
        pipeline, evidence, validated, version, describe(theirs) if theirs else [], data["warnings"]
    )
    if recalibrate:
        _document(pipeline, folder, validated, page)
    return _result(data, validated, evidence, folder, page)
