"""The docs' studies, commands and links, and the wheel."""

import re
import shlex
import zipfile
from pathlib import Path

import pytest
import typer
import yaml

import stablerisk
from stablerisk import recipes
from stablerisk.cli import app
from tests.studies import make_study

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def test_every_study_in_the_docs_examples_and_recipes_is_valid():
    studies = [make_study("claims", yaml.safe_load(block)) for block in blocks("yaml")]
    studies += [stablerisk.load_study(path) for path in ROOT.glob("examples/*.yaml")]
    studies += [recipes.base_study(paper, "claims", True, ()) for paper in recipes.RECIPES]
    assert len(studies) >= 10


def test_every_command_in_the_docs_parses():
    lines = [line for block in blocks("sh") for line in block.splitlines() if line.startswith("stablerisk ")]
    assert lines
    for _, name, *arguments in (shlex.split(line, comments=True) for line in lines):
        typer.main.get_command(app).commands[name].make_context(name, arguments)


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
