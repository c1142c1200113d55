"""The command line. It imports the rest only when a command runs, so that `--help` is quick."""

import errno
import json
import os
import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

import stablerisk
from stablerisk.shared.errors import EngineError, InputError

app = typer.Typer(help=stablerisk.__doc__, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

# The exit status.
ALERT = 3

StudyFile = Annotated[str, typer.Argument(metavar="STUDY", help="The study's YAML file.")]
Workspace = Annotated[
    str, typer.Option("--workspace", "-w", help="A folder or s3:// prefix for tables, models and reports.")
]
Sets = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key of the study.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
AsOf = Annotated[str, typer.Option(metavar="DATE", help="No event after this date is seen.")]


def _finish(command: str, result: Mapping[str, object], as_json: bool) -> None:
    from stablerisk.cli import terminal

    typer.echo(json.dumps(terminal.finite(result), default=str) if as_json else terminal.describe(command, result))


def _on_study(name: str, study: str, workspace: str, sets: list[str] | None, as_json: bool, **others: Any) -> Any:
    command = getattr(stablerisk, name)
    result = command(stablerisk.load_study(study, sets or ()), workspace=workspace, **others)
    _finish(name, result, as_json)
    return result


def _exit_on_alert(alerts: list[Mapping[str, object]]) -> None:
    if not all(alert["acknowledged"] for alert in alerts):
        raise typer.Exit(ALERT)


def _plain(name: str) -> Callable[..., None]:
    def command(study: StudyFile, workspace: Workspace = "workspace", sets: Sets = None, as_json: Json = False) -> None:
        _on_study(name, study, workspace, sets, as_json)

    return command


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"stablerisk {stablerisk.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Typer takes the options that come before a command from here."""


@app.command()
def init(
    path: Annotated[str | None, typer.Argument(help="The folder of raw files.")] = None,
    out: Annotated[str, typer.Option("--out", "-o", help="The study file to write.")] = "study.yaml",
    as_json: Json = False,
) -> None:
    """Look at raw files and write a commented study for them."""
    _finish("init", stablerisk.init(path, out), as_json)


@app.command()
def simulate(
    folder: Annotated[str, typer.Argument(help="Where to write the files.")] = "claims",
    patients: int = 50_000,
    population: Annotated[str, typer.Option(help="cardiac or liver.")] = "cardiac",
    shift: Annotated[list[str] | None, typer.Option(help="none, or any of population,coding,outcome.")] = None,
    shift_date: str = "2015-10-01",
    shift_months: Annotated[int, typer.Option(help="The shifts come in gradually, over so many months.")] = 0,
    harsh: Annotated[bool, typer.Option(help="Make each shift far larger.")] = False,
    seed: int = 0,
    world: Annotated[int, typer.Option(help="Picks the code tables and the effects.")] = 0,
    stay_years: Annotated[float | None, typer.Option(help="Mean enrolment; shorter means more censoring.")] = None,
    file_format: Annotated[str, typer.Option("--format", help="csv or parquet.")] = "csv",
    seasons: Annotated[bool, typer.Option(help="Outcomes are 1.5 times as common from January to June.")] = False,
    surge: Annotated[bool, typer.Option(help="Outcomes rise by half, at once, on the shift date.")] = False,
    leaving_by_record: Annotated[bool, typer.Option(help="Holders of Z56, which has no effect, leave sooner.")] = False,
    already_ill: Annotated[float, typer.Option(help="The share of members diagnosed before they join.")] = 0,
    turnover: Annotated[bool, typer.Option(help="Whether members join and leave.")] = True,
    death_rate: Annotated[float | None, typer.Option(help="Deaths a year per member; the sicker die sooner.")] = None,
    extract_date: Annotated[str | None, typer.Option(help="Claims paid after this day are missing.")] = None,
    payment_lag_days: Annotated[float, typer.Option(help="Mean days from care to payment.")] = 0,
    paid_dates: Annotated[bool, typer.Option(help="Whether to write the PDDATE column.")] = True,
    reversed_share: Annotated[float, typer.Option(help="Wrong claims, later reversed, per outpatient claim.")] = 0,
    enrolment: Annotated[bool, typer.Option(help="Whether to write enrolment files.")] = True,
    admissions_only: Annotated[bool, typer.Option(help="Write no claims but hospital stays.")] = False,
    as_json: Json = False,
) -> None:
    """Write simulated claims in the MarketScan layout."""
    shifts = [kind.strip() for kind in ",".join(shift or []).split(",") if kind.strip() not in ("", "none")]
    written = stablerisk.simulate(
        folder,
        patients=patients,
        population=population,
        shifts=shifts,
        shift_date=shift_date,
        shift_months=shift_months,
        harsh=harsh,
        seed=seed,
        world=world,
        stay_years=stay_years,
        format=file_format,
        seasons=seasons,
        surge=surge,
        leaving_by_record=leaving_by_record,
        already_ill=already_ill,
        turnover=turnover,
        death_rate=death_rate,
        extract_date=extract_date,
        payment_lag_days=payment_lag_days,
        paid_dates=paid_dates,
        reversed_share=reversed_share,
        enrolment=enrolment,
        admissions_only=admissions_only,
    )
    _finish("simulate", written, as_json)


for _name, _help in {
    "ingest": "Read the source files into Delta tables, and check their quality.",
    "cohort": "Build the cohort: its rows, labels and splits.",
    "train": "Fit and evaluate the model.",
    "report": "Write the HTML report, with drift.",
    "run": "Run every stage that is not current, through to the report.",
    "tune": "Search for the best settings.",
    "compare": "Fit the study's grid of outcomes, windows, backbones, methods and seeds.",
    "drift": "Find when and how the population's codes changed.",
    "history": "List the study's retraining runs, promotions and rollbacks.",
    "approve": "Put in service the model that the last retraining run proposed.",
    "rollback": "Put the previous model back in service.",
}.items():
    app.command(_name, help=_help)(_plain(_name))


@app.command()
def retrain(
    study: StudyFile,
    as_of: AsOf,
    fail_on_alert: Annotated[bool, typer.Option("--fail-on-alert", help="Exit with 3 if there is an alert.")] = False,
    workspace: Workspace = "workspace",
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """One scheduled run: monitor the model in service, challenge it, and promote a better one."""
    result = _on_study("retrain", study, workspace, sets, as_json, as_of=as_of)
    if fail_on_alert and "monitor" in result:
        _exit_on_alert(result["monitor"]["alerts"])


@app.command()
def monitor(
    study: StudyFile, as_of: AsOf, workspace: Workspace = "workspace", sets: Sets = None, as_json: Json = False
) -> None:
    """Check the health of the model in service. The exit status is 3 if there is an alert."""
    _exit_on_alert(_on_study("monitor", study, workspace, sets, as_json, as_of=as_of)["alerts"])


@app.command()
def acknowledge(
    study: StudyFile,
    kind: Annotated[str | None, typer.Option(help="Only the alerts of this kind, such as volume.")] = None,
    note: Annotated[str, typer.Option(help="What was found or decided, for the history.")] = "",
    workspace: Workspace = "workspace",
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Accept the alerts that were last shown, so that they fail no run until they get worse."""
    _on_study("acknowledge", study, workspace, sets, as_json, kind=kind, note=note)


@app.command()
def score(
    study: StudyFile,
    as_of: AsOf,
    top: Annotated[
        float | None, typer.Option(help="The share of people to list; evaluate.capacity by default.")
    ] = None,
    out: Annotated[str | None, typer.Option(help="A CSV file for the work list, with each person's reasons.")] = None,
    workspace: Workspace = "workspace",
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Score everyone eligible on a date with the model in service."""
    _on_study("score", study, workspace, sets, as_json, as_of=as_of, top=top, out=out)


@app.command()
def explain(
    study: StudyFile,
    subject: Annotated[str | None, typer.Option(help="Also show this subject's visits and codes.")] = None,
    workspace: Workspace = "workspace",
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Rank the model's risk and protective factors."""
    _on_study("explain", study, workspace, sets, as_json, subject=subject)


@app.command()
def validate(
    study: StudyFile,
    model: Annotated[str, typer.Option(metavar="FOLDER", help="The model's folder.")],
    recalibrate: Annotated[
        bool, typer.Option("--recalibrate", help="Also write a model whose risks fit this data.")
    ] = False,
    workspace: Workspace = "workspace",
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Test a stored model on the study's data: another site's, or another period's."""
    _on_study("validate", study, workspace, sets, as_json, model=model, recalibrate=recalibrate)


@app.command()
def export(
    study: StudyFile, out: str, workspace: Workspace = "workspace", sets: Sets = None, as_json: Json = False
) -> None:
    """Write events, splits, labels and predictions as MEDS into the folder OUT."""
    _on_study("export", study, workspace, sets, as_json, out=out)


@app.command()
def prune(
    study: StudyFile, keep: int = 3, workspace: Workspace = "workspace", sets: Sets = None, as_json: Json = False
) -> None:
    """Delete old models, but never the one in service nor the latest --keep others."""
    _on_study("prune", study, workspace, sets, as_json, keep=keep)


@app.command()
def reproduce(
    paper: Annotated[str, typer.Argument(help="stable-prediction or hcc-in-nafld.")],
    claims: Annotated[str | None, typer.Option(help="The source's folder. Without it, claims are simulated.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Fewer seeds, cells and patients.")] = False,
    part: Annotated[list[str] | None, typer.Option(help="Run only this part. Repeat it for several.")] = None,
    patients: Annotated[int | None, typer.Option(help="How many to simulate. By default, the paper's number.")] = None,
    workspace: Workspace = "workspace",
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Make a paper's tables and figures."""
    result = stablerisk.reproduce(paper, claims, workspace, quick, sets or (), part or (), patients)
    _finish("reproduce", result, as_json)


def main() -> None:
    os.umask(0o077)
    try:
        app()
    except (InputError, EngineError, OSError) as error:
        full = isinstance(error, OSError) and error.errno == errno.ENOSPC
        message = "The disk is full. Free some space and run the command again." if full else str(error)
        typer.echo(f"Error: {message}", err=True)
        if "--json" in sys.argv:
            typer.echo(json.dumps({"error": message}))
        sys.exit(2 if isinstance(error, InputError) else 1)
