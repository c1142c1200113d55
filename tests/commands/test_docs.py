"""The manual's studies, commands, Python and links, and the wheel."""

import re
import shlex
import shutil
import zipfile
from pathlib import Path

import pytest
import typer
import yaml
from typer.testing import CliRunner

import stablerisk
from stablerisk import recipes
from stablerisk.cli.commands import ALERT, app
from tests import reference
from tests.commands.clinic import clinic_study, write_clinic
from tests.studies import make_study

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
FENCED = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)


def blocks(language, pages=PAGES):
    return [block for page in pages for kind, block in FENCED.findall(page.read_text()) if kind == language]


def commands_in(block):
    lines = (line.removeprefix("$ ") for line in block.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("stablerisk ")]


def commands_of(page):
    """But for the papers' recipes, which take minutes and have tests of their own."""
    return [command for block in blocks("sh", [page]) for command in commands_in(block) if command[0] != "reproduce"]


def parse(name, *arguments):
    return typer.main.get_command(app).commands[name].make_context(name, list(arguments)).params


def run(name, *arguments):
    """What the command prints. Of two values for an option, the last counts."""
    smaller = ["--patients=300"] if name == "simulate" else []
    done = CliRunner().invoke(app, [name, *arguments, *smaller])
    assert done.exit_code in (0, ALERT), f"{name} {' '.join(arguments)}: {done.exception!r} {done.output}"
    return done.stdout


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


def test_every_command_parses_though_some_need_a_cluster_or_real_data():
    commands = [command for block in (*blocks("sh"), *blocks("console")) for command in commands_in(block)]
    papers = {parse(*command).get("paper") for command in commands}
    assert papers - {None} == set(recipes.RECIPES)


def test_the_tutorial_leads_from_files_to_a_model_in_service(engines, tmp_path, monkeypatch):
    """The reader's own files stand in for the simulated ones, which would take ten times as long."""
    monkeypatch.chdir(tmp_path)
    write_clinic("claims", first_year=2014)
    said = {}
    for language, block in FENCED.findall(TUTORIAL.read_text()):
        if language == "yaml":
            Path("study.yaml").write_text(block)
        for name, *arguments in commands_in(block):
            said[name] = parse(name, *arguments) if name == "simulate" else run(name, *arguments)
    assert "AUROC" in said["run"] and "report.html" in said["run"]
    assert ".html" in said["monitor"]
    assert stablerisk.history("study.yaml")["model"]
    assert Path("list.csv").read_text().startswith("subject_id,probability,rank,reason_1,reason_2,reason_3\n")


@pytest.fixture(scope="module")
def in_service(engines, tmp_path_factory):
    """A folder with a study, and a workspace in which its first model is in service."""
    folder = tmp_path_factory.mktemp("in_service")
    files = write_clinic(tmp_path_factory.mktemp("clinic") / "files", first_year=2014)
    design = {"kind": "landmark", "dates": ["2015-01-01"], "every_months": 6, "horizon_days": 180}
    study = clinic_study(files, cohort__design=design)
    (folder / "study.yaml").write_text(yaml.safe_dump(study.dump()))
    shutil.copytree(files, folder / "path" / "to" / "files")
    assert stablerisk.retrain(study, "2016-01-01", folder / "workspace")["action"] == "promoted"
    return folder


@pytest.mark.parametrize("page", [p for p in PAGES if p != TUTORIAL and commands_of(p)], ids=lambda page: page.name)
def test_a_pages_commands_run_in_order(page, in_service, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(in_service, tmp_path / "reader"))
    for name, *arguments in commands_of(page):
        if name == "init":
            Path(parse(name, *arguments)["out"]).unlink(missing_ok=True)
        if name == "rollback":
            assert "no earlier model" in str(CliRunner().invoke(app, [name, *arguments]).exception)
        else:
            assert run(name, *arguments)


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


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not target.exists() or not anchor:
        return target.exists()
    headings = re.findall(r"^#+ .*", FENCED.sub("", target.read_text()), re.MULTILINE)
    return anchor in map(reference.anchor, headings)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)]+)\)", FENCED.sub("", page.read_text()))
    assert [link for link in links if "://" not in link and not leads_somewhere(link, page)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in readme] == []


def test_the_reference_has_every_key_as_the_types_have_it():
    assert reference.PAGE.read_text() == reference.page(), "Run `python -m tests.reference`."


def test_the_wheel_holds_every_file_of_the_package(wheel):
    files = {str(path.relative_to(ROOT)) for path in (ROOT / "stablerisk").rglob("*.*") if path.suffix != ".pyc"}
    assert files <= set(zipfile.ZipFile(wheel).namelist())
