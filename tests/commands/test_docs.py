"""The docs' studies, commands and links, and the wheel."""

import re
import shlex
import zipfile
from pathlib import Path

import pytest
import typer
import yaml
from typer.testing import CliRunner

import stablerisk
from stablerisk import recipes
from stablerisk.cli.commands import app
from tests import reference
from tests.commands.clinic import write_clinic
from tests.studies import make_study

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def over_the_base(sections):
    """A block may give only some keys of `cohort`."""
    return {f"cohort.{key}": value for key, value in sections.pop("cohort", {}).items()} | sections


def test_every_study_in_the_docs_examples_and_recipes_is_valid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("chronic_conditions.csv").write_text("condition,icd10\nDiabetes,E11\n")
    studies = [make_study("claims", over_the_base(yaml.safe_load(block))) for block in blocks("yaml")]
    studies += [stablerisk.load_study(path) for path in ROOT.glob("examples/*.yaml")]
    studies += [recipes.base_study(paper, "claims", True, ()) for paper in recipes.RECIPES]
    assert len(studies) >= 10


def commands():
    lines = [line for block in blocks("sh") for line in block.splitlines() if line.startswith("stablerisk ")]
    return [shlex.split(line, comments=True)[1:] for line in lines]


def test_the_docs_commands_for_the_papers_parse():
    """They take many minutes, even with --quick."""
    recipe_commands = [arguments for name, *arguments in commands() if name == "reproduce"]
    assert recipe_commands
    for arguments in recipe_commands:
        assert (
            typer.main.get_command(app).commands["reproduce"].make_context("", arguments).params["paper"]
            in recipes.RECIPES
        )


def test_the_docs_other_commands_run_in_order(engines, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clinic("path/to/files", first_year=2014)
    small = ["train={hidden: 8, learning_rate: 0.03, epochs: 3, baselines: false}", "evaluate.bootstrap=20"]
    design = "cohort.design={kind: landmark, dates: [2015-01-01], every_months: 6, horizon_days: 180}"
    small = [f"--set={each}" for each in (*small, design)]
    said = {}
    for name, *arguments in commands():
        if name != "reproduce":
            done = CliRunner().invoke(app, [name, *([] if name == "init" else small), *arguments])
            said[name] = done.stdout if done.exit_code == 0 else repr(done.exception)
            assert done.exit_code == 0 or name == "rollback", said[name]
    assert "test_post" in said["run"] and "report.html" in said["run"]
    assert "Promoted" in said["retrain"] and "Scored" in said["score"] and "no earlier model" in said["rollback"]


def test_the_python_in_the_docs_runs(claims, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(claims.study().dump()))
    (tmp_path / "workspace").symlink_to(Path(stablerisk.ingest(claims.study(), claims.workspace)["events"]).parents[2])
    # The tests' own engines are kept already.
    monkeypatch.setattr(stablerisk, "keep_engines", monkeypatch.context, raising=False)
    names = {}
    for block in blocks("python"):
        exec(block, names)
    assert len(names["risks"]) == 12_000 and names["risk"].between(0, 1).all()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_wheel_holds_every_file_of_the_package(wheel):
    files = {str(path.relative_to(ROOT)) for path in (ROOT / "stablerisk").rglob("*.*") if path.suffix != ".pyc"}
    assert files <= set(zipfile.ZipFile(wheel).namelist())


def test_the_reference_has_every_key_as_the_types_have_it():
    assert reference.PAGE.read_text() == reference.page(), "Run `python -m tests.reference`."
