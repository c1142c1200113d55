"""The order of Spark's stages. A stage runs only if no whole result of the same request is stored."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from functools import cached_property, partial
from time import perf_counter
from typing import Generic, cast

import polars as pl
from upath import UPath

from stablerisk.pipeline.engines import Engines
from stablerisk.pipeline.resources import require_workers_fit
from stablerisk.pipeline.snapshots import take_snapshots, with_named_frames
from stablerisk.shared.errors import InputError
from stablerisk.shared.jobs import Job
from stablerisk.shared.sources.fingerprints import content_digest
from stablerisk.shared.sources.source_files import list_files, survey
from stablerisk.shared.stages.base import Request, ResultType
from stablerisk.shared.stages.cohort import CohortRequest, CohortResult, CohortTables, Purpose, Span
from stablerisk.shared.stages.drift import CrosswalkRequest, CrosswalkResult, DriftRequest, DriftResult
from stablerisk.shared.stages.ingest import Data, IngestRequest, Quality
from stablerisk.shared.stages.own_numbers import NumbersRequest, NumbersResult, StoredNumbers
from stablerisk.shared.storage import model_files, tables
from stablerisk.shared.storage.files import make_private_folder, read_json, remove, write_json
from stablerisk.shared.storage.workspace import DONE, Workspace, digest
from stablerisk.shared.study.model import Shift, Study
from stablerisk.shared.study.rule_checks import check_rules
from stablerisk.shared.study.settings import KINDS, Features, Kind
from stablerisk.shared.study.source import SIMULATED_MARKER


@dataclass(frozen=True)
class Output(Generic[ResultType]):
    key: str
    folder: UPath
    result: ResultType
    request: Request[ResultType]


def _is_whole(product: UPath) -> bool:
    if product.name == "model":
        return model_files.is_whole(product)
    return product.exists() if product.suffix else tables.is_whole(product)


def _stored_result(request: Request[ResultType], folder: UPath) -> ResultType | None:
    try:
        done = read_json(folder / DONE)
        if done is None or done["key"] != request.key:
            return None
        result = request.result_type.model_validate(done["result"])
    except (ValueError, KeyError, TypeError):
        return None
    return cast(ResultType, result) if all(_is_whole(folder / name) for name in request.products) else None


@dataclass
class _Command:
    """What the pipelines of one command share."""

    will_need_ray: bool = False
    # The folders whose stored results were checked, so that each is checked once.
    outputs: dict[tuple[str, str], Output] = field(default_factory=dict)


@dataclass(frozen=True)
class Pipeline:
    study: Study
    workspace: Workspace
    engines: Engines
    progress: Callable[..., None]
    # Seconds spent in each stage that this command had to run.
    ran: dict[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    # Those of the model in service, which stand where the study states none.
    served_kinds: tuple[Kind, ...] | None = None
    _command: _Command = field(default_factory=_Command)

    def about(self, study: Study, served_kinds: tuple[Kind, ...] | None = None) -> "Pipeline":
        other = replace(self, study=study, served_kinds=served_kinds or self.served_kinds)
        if "ingest" in vars(self) and study.source == self.study.source:
            vars(other)["ingest"] = self.ingest
        return other

    def relative(self, folder: UPath) -> str:
        return folder.path.removeprefix(self.workspace.root.path).strip("/")

    def expect_ray(self) -> None:
        """If Spark has a stage to run, Ray then starts while it works."""
        require_workers_fit(self.study)
        self._command.will_need_ray = True

    def run_job(self, request: Request[ResultType], folder: UPath) -> ResultType:
        started = perf_counter()
        progress = partial(self.progress, request.stage)
        progress("starting")
        if request.engine == "spark" and self._command.will_need_ray:
            self._command.will_need_ray = False
            self.engines.warm_up_ray(self.study, self.workspace)
        study = self.study
        job = Job(request, self.workspace.root, folder, study.spark, study.ray, progress, study.trusted)
        result = self.engines.run(job, self.workspace)
        self.ran[request.stage] = round(self.ran.get(request.stage, 0) + perf_counter() - started, 1)
        progress("done")
        return cast(ResultType, result)

    def stage(self, request: Request[ResultType], folder: UPath | None = None) -> Output[ResultType]:
        key = request.key
        folder = folder or self.workspace.folder(request.stage, key)
        if (str(folder), key) not in self._command.outputs:
            result = _stored_result(request, folder) or self._run_and_record(request, folder)
            self._command.outputs[str(folder), key] = Output(key, folder, result, request)
        return self._command.outputs[str(folder), key]

    def _run_and_record(self, request: Request[ResultType], folder: UPath) -> ResultType:
        for name in request.products:
            if (folder / name / "_delta_log").exists() and not tables.is_whole(folder / name):
                remove(folder / name)
        make_private_folder(folder)
        result = self.run_job(request, folder)
        finished = datetime.now(UTC).isoformat()
        write_json(folder / DONE, {"key": request.key, "finished": finished, "result": result.model_dump(mode="json")})
        remove(folder / "checkpoints")
        return result

    @cached_property
    def ingest(self) -> Output[Quality]:
        source, frames = with_named_frames(self.study.source)
        # The tables keep their place while files come and go, so that only new files are read.
        settings = source.model_dump(mode="json", exclude={"max_reject_share"}, exclude_defaults=True)
        folder = self.workspace.folder("data", digest(settings))
        snapshots = take_snapshots(source, frames, folder / "snapshots", self.run_job)
        known = read_json(folder / "digests.json") or {}
        before = dict(known)
        files, skipped = survey(source, known, snapshots)
        output = self.stage(IngestRequest(source=source, files=tuple(files)), folder)
        if known != before:
            write_json(folder / "digests.json", known)
        simulated = source.path is not None and (UPath(source.path) / SIMULATED_MARKER).exists()
        quality = output.result.model_copy(update={"files_not_read": skipped, "simulated": simulated})
        return replace(output, result=quality)

    @property
    def data(self) -> Data:
        ingest = self.ingest
        return Data(folder=self.relative(ingest.folder), key=ingest.key, buckets=ingest.result.buckets)

    @property
    def span(self) -> Span:
        quality = self.ingest.result
        stated = self.study.retrain.claims_lag_days
        return Span(
            start=quality.data_start,
            end=quality.data_end,
            complete=quality.complete_until if stated is None else quality.data_end - timedelta(days=stated),
            lag_days=quality.claims_lag_days if stated is None else stated,
            has_paid_dates=quality.has_paid_dates,
            has_enrolment=quality.has_enrolment,
            enrolment_believed_until=quality.enrolment_believed_until,
        )

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """The kinds of event that are inputs."""
        held = set(self.ingest.result.events_by_kind) - {"encounter", "demographic", "adjustment"}
        of_source = [kind for kind in KINDS if kind in held]
        kinds = tuple(sorted(set(self.study.features.kinds or self.served_kinds or of_source or KINDS)))
        if not held & set(kinds):
            others = ", ".join(sorted(held)) or "no codes"
            raise InputError(f"The source has no event of features.kinds ({', '.join(kinds)}). It has: {others}.")
        return kinds

    @property
    def features(self) -> Features:
        """As a fit takes them: with the kinds filled in, and without the tables, which `cohort_tables` has."""
        return replace(self.study.features, kinds=self.study.features.kinds or self.kinds, tables=())

    @cached_property
    def own_numbers(self) -> Output[NumbersResult] | None:
        own = self.study.features.tables
        if not own:
            return None
        digests = tuple(files_digest(UPath(table.file), "features.tables") for table in own)
        folder = self.workspace.folder("numbers", digest(self.data.folder, [asdict(table) for table in own]))
        return self.stage(NumbersRequest(data=self.data, tables=own, digests=digests), folder)

    def input_warnings(self) -> list[str]:
        return self.own_numbers.result.warnings if self.own_numbers else []

    @cached_property
    def _rule_notes(self) -> list[str]:
        folder = self.ingest.folder
        quality = self.ingest.result
        codes = pl.DataFrame(tables.read_arrow(folder / "codes")).filter(pl.col("events") > 0)
        lab_units = pl.DataFrame(tables.read_arrow(folder / "lab_units"))
        return check_rules(self.study.cohort, codes, quality, lab_units, quality.has_positions)

    def rule_notes(self) -> list[str]:
        """The codes of the study's rules that matched nothing. A rule that could only mislead is refused."""
        return self._rule_notes

    def cohort(
        self, purpose: Purpose = "study", as_of: date | None = None, span: Span | None = None
    ) -> Output[CohortResult]:
        study = self.study
        design = study.cohort.design
        self.rule_notes()
        request = CohortRequest(
            data=self.data,
            span=span or self.span,
            cohort=study.cohort,
            seed=study.seed,
            shift=study.dated_shift,
            kinds=self.kinds,
            code_length=study.features.code_length,
            lookback_days=study.lookback_days,
            purpose=purpose,
            as_of=as_of,
            survival=study.train.survival and design.kind == "horizon",
            rows_digest=files_digest(UPath(design.file), "cohort.design.file") if design.kind == "table" else None,
        )
        return self.stage(request)

    def cohort_tables(self, cohort: Output[CohortResult]) -> CohortTables:
        assert isinstance(cohort.request, CohortRequest)
        own = self.own_numbers
        values = self.study.features.own_values
        return CohortTables(
            folder=self.relative(cohort.folder),
            data=cohort.request.data,
            kinds=cohort.request.kinds,
            own_numbers=StoredNumbers(folder=self.relative(own.folder), key=own.key, values=values) if own else None,
        )

    def drift(self, as_of: date | None = None) -> Output[DriftResult]:
        request = DriftRequest(
            data=self.data,
            kinds=self.kinds,
            code_length=self.study.features.code_length,
            until=self.span.complete_until(as_of),
            as_of=as_of,
        )
        return self.stage(request)

    def crosswalk(self, change: date, until: date) -> CrosswalkResult:
        length = self.study.features.code_length
        request = CrosswalkRequest(data=self.data, kinds=self.kinds, code_length=length, date=change, until=until)
        return self.stage(request).result

    def dated(self) -> "Pipeline":
        """With `shift: auto` replaced by the strongest change in the data, or by no shift if there is none."""
        if self.study.shift != "auto":
            return self
        if changes := self.drift().result.changes:
            return self.about(self.study.model_copy(update={"shift": Shift(date=changes[0].date)}))
        unshifted = self.study.model_copy(update={"shift": None, "train": replace(self.study.train, method="none")})
        return replace(self.about(unshifted), warnings=("`shift: auto` found no change, so nothing is adapted.",))


def files_digest(path: UPath, key: str) -> str:
    """Of a file, or of the files in a folder, which the study names under `key`."""
    files = list_files(path) if path.exists() else {}
    if not files:
        raise InputError(f"{key} {path} does not exist, or holds no file.")
    return digest([content_digest(file, name) for name, file in files.items()])
