"""The order of the stages. Each is keyed by its settings and its inputs' keys, and runs only if that key is new."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, date, datetime
from functools import cached_property, partial
from time import perf_counter
from typing import Any

from upath import UPath

from stablerisk.pipeline import cohort_checks
from stablerisk.pipeline.engines import Engine, Engines
from stablerisk.shared.codes.crosswalk import Crosswalk
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Summary
from stablerisk.shared.sources.source_files import survey
from stablerisk.shared.storage.files import read_json, remove, write_json
from stablerisk.shared.storage.workspace import DONE, Workspace, digest, stage_key
from stablerisk.shared.study.file import load_study, with_overrides
from stablerisk.shared.study.model import Shift, Study, Tune
from stablerisk.shared.study.source import SIMULATED_MARKER


@dataclass(frozen=True)
class Output:
    key: str
    folder: UPath
    summary: Summary


@dataclass(frozen=True)
class Pipeline:
    study: Study
    workspace: Workspace
    engines: Engines
    progress: Callable[..., None]
    # Seconds spent in each stage that this command had to run.
    ran: dict[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    def about(self, study: Study) -> "Pipeline":
        other = replace(self, study=study)
        if study.source == self.study.source and "ingest" in vars(self):
            vars(other)["ingest"] = self.ingest
        return other

    def run_job(self, engine: Engine, name: str, folder: UPath, args: dict[str, Any]) -> Summary:
        started, progress = perf_counter(), partial(self.progress, name)
        progress("starting")
        summary = self.engines.run(engine, self.workspace, name, self.study, folder, args, progress)
        self.ran[name] = round(self.ran.get(name, 0) + perf_counter() - started, 1)
        progress("done")
        return summary

    def stage(self, engine: Engine, name: str, key: str, args: dict[str, Any], folder: UPath | None = None) -> Output:
        folder = folder or self.workspace.folder(name, key)
        done = read_json(folder / DONE)
        if done is None or done["key"] != key:
            summary = self.run_job(engine, name, folder, args)
            done = {"key": key, "finished": datetime.now(UTC).isoformat(), "summary": summary}
            write_json(folder / DONE, done)
            remove(folder / "checkpoints")
        return Output(key, folder, done["summary"])

    @cached_property
    def ingest(self) -> Output:
        source = self.study.source
        # The tables keep their place while files come and go, so that only new files are read.
        folder = self.workspace.folder("data", digest(source.model_dump(exclude={"max_reject_share"})))
        known = read_json(folder / "digests.json") or {}
        before = dict(known)
        files, skipped = survey(source, known)
        key = stage_key(sorted(file.id for file in files))
        output = self.stage("spark", "ingest", key, {"files": [asdict(file) for file in files]}, folder)
        if known != before:
            write_json(folder / "digests.json", known)
        simulated = (UPath(source.path) / SIMULATED_MARKER).exists()
        return replace(output, summary=output.summary | {"files_not_read": skipped, "simulated": simulated})

    @cached_property
    def tensors(self) -> Output:
        key = stage_key(self.ingest.key, sorted(set(self.study.features.kinds)))
        return self.stage("spark", "tensors", key, {"data": str(self.ingest.folder), "from": self.ingest.key})

    @property
    def data_end(self) -> date:
        return date.fromisoformat(self.ingest.summary["data_end"])

    def _over_population(self, name: str, **dates: date) -> Output:
        key = stage_key(self.tensors.key, self.study.features.code_length, dates)
        return self.stage("spark", name, key, {"tensors": str(self.tensors.folder), **dates})

    def drift(self, until: date | None = None) -> Output:
        return self._over_population("drift", until=min(until or self.data_end, self.data_end))

    def outcome_rates(self) -> Output | None:
        """None for the designs that choose their cases, whose rates say nothing."""
        if self.study.cohort.design.kind != "landmark":
            return None
        cohort = self.cohort()
        return self.stage("spark", "rates", stage_key(cohort.key), {"cohort": str(cohort.folder)})

    def dated(self) -> "Pipeline":
        """With `shift: auto` replaced by the strongest change in the data, or by no shift if there is none."""
        if self.study.shift != "auto":
            return self
        if changes := self.drift().summary["changes"]:
            return self.about(self.study.model_copy(update={"shift": Shift(date=changes[0]["date"])}))
        unshifted = self.study.model_copy(update={"shift": None, "train": replace(self.study.train, method="none")})
        return replace(self, warnings=("`shift: auto` found no change, so nothing is adapted.",)).about(unshifted)

    def cohort(self, purpose: str = "study", as_of: date | None = None, data_end: date | None = None) -> Output:
        study, data = self.study, self.ingest.summary
        at_index = study.train.survival and study.cohort.design.kind == "horizon"
        args = {"purpose": purpose, "as_of": as_of, "data_end": data_end or self.data_end}
        key = stage_key(
            self.tensors.key, study.dump("seed", "cohort", "shift"), study.features.code_length, at_index, args
        )
        args |= {"data": str(self.ingest.folder), "tensors": str(self.tensors.folder)}
        args |= {name: data[name] for name in ("has_enrolment", "data_start", "enrolment_believed_until")}
        return self.stage("spark", "cohort", key, args)

    def crosswalk(self, change: date, until: date) -> dict[str, Any]:
        """The user's own table if the study names one, else the one learned from events up to `until`."""
        if path := self.study.train.crosswalk:
            return Crosswalk.from_csv(UPath(path), change, self.study.features.code_length).as_json()
        return self._over_population("crosswalk", date=change, until=until).summary

    def training_inputs(self, cohort: Output, change: date | None = None, until: date | None = None) -> dict[str, Any]:
        method = self.study.train.method
        if not self.study.dated_shift and not until and method not in ("none", "auto"):
            raise InputError(f"train.method {method} adapts to a shift, and the study has none. Add `shift`.")
        cohort_checks.require_trainable(cohort.summary, self.study)
        return self.from_spark(cohort, change, until)

    def from_spark(self, cohort: Output, change: date | None = None, until: date | None = None) -> dict[str, Any]:
        """What a Ray job needs, with nothing learned after `until`. Folders are named by key, so this is one too."""
        train, shift = self.study.train, self.study.dated_shift
        change, until = (shift.date, shift.until) if shift else (change, until)
        inputs: dict[str, Any] = {"cohort": str(cohort.folder), "tensors": str(self.tensors.folder)}
        if change and until and train.method in ("crosswalk", "auto"):
            inputs["crosswalk"] = self.crosswalk(change, until)
        if train.pretrain:
            ours = {name: getattr(self.study, name) for name in ("seed", "features", "spark")}
            earlier = self.about(load_study(train.pretrain.study).model_copy(update={**ours, "shift": None}))
            rows = earlier.cohort("study", until, min(until or date.max, earlier.data_end))
            cohort_checks.require_rows(rows.summary)
            inputs["pretrain"] = {"cohort": str(rows.folder), "tensors": str(earlier.tensors.folder)}
            inputs["pretrain"]["horizon_days"] = earlier.study.cohort.horizon_days
        return inputs

    def fitting_key(self, inputs: dict[str, Any], *more: Any) -> str:
        # A workspace that is moved keeps its models.
        portable = str(inputs).replace(str(self.workspace.root), "")
        return stage_key(portable, self.study.dump("seed", "features", "train"), *more)

    def _tune_key(self) -> tuple[str, dict[str, Any]]:
        inputs = self.training_inputs(self.cohort())
        return self.fitting_key(inputs, (self.study.tune or Tune()).model_dump()), inputs

    def tune(self) -> Output:
        return self.stage("ray", "tune", *self._tune_key())

    def tuned(self) -> "Pipeline":
        """With the best settings of the study's own search, or of a `tune` that was run on these same inputs."""
        if self.study.tune is None and not read_json(self.workspace.folder("tune", self._tune_key()[0]) / DONE):
            return self
        best = with_overrides(self.study, self.tune().summary["best"])
        return self.about(best.model_copy(update={"tune": None}))

    def train(self) -> Output:
        inputs = self.training_inputs(self.cohort())
        simulated = self.ingest.summary["simulated"]
        key = self.fitting_key(inputs, self.study.dump("evaluate"), self.study.ray.workers, simulated)
        cache = str(self.workspace.root / "adaptation")
        return self.stage("ray", "train", key, inputs | {"cache": cache, "simulated": simulated})

    def explain(self, subject: str | None = None, example_case: bool = False) -> Output:
        trained = self.train()
        args = {"cohort": str(self.cohort().folder), "tensors": str(self.tensors.folder), "subject": subject}
        args |= {"model": str(trained.folder / "model")}
        return self.stage(
            "ray", "explain", stage_key(trained.key, subject, example_case), {**args, "example_case": example_case}
        )
