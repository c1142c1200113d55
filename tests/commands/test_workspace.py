"""Whose folder a workspace is, and commands that meet in it."""

import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from upath import UPath

import stablerisk
from stablerisk import InputError
from stablerisk.shared.storage.lease import lease
from stablerisk.shared.storage.workspace import Workspace
from tests.commands.clinic import clinic_study, write_clinic


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_folder_that_we_did_not_make_keeps_its_mode_and_what_we_add_is_private(engines, tmp_path):
    shared = tmp_path / "shared"
    (shared / "data").mkdir(parents=True)
    for folder in (shared, shared / "data"):
        folder.chmod(0o775)
    umask = os.umask(0o022)
    try:
        stablerisk.retrain(clinic_study(write_clinic(tmp_path / "claims")), "2014-01-15", shared)
        made = Workspace(tmp_path / "new").root
    finally:
        os.umask(umask)
    assert (mode(shared), mode(shared / "data"), mode(made)) == (0o775, 0o775, 0o700)
    ours = [path for path in [*shared.iterdir(), *(shared / "data").iterdir()] if path != shared / "data"]
    assert len(ours) > 5 and [path.name for path in ours if mode(path) & 0o077] == []


def test_all_that_is_added_to_a_group_s_workspace_is_for_that_group_alone(engines, tmp_path):
    team = tmp_path / "team"
    team.mkdir()
    team.chmod(0o2770)
    assert mode(Workspace(team / "mine").root) & 0o077 == 0
    (team / "ours").mkdir()
    (team / "ours").chmod(0o2770)
    stablerisk.retrain(clinic_study(write_clinic(tmp_path / "claims")), "2014-01-15", team / "ours")
    added = list((team / "ours").rglob("*"))
    assert len(added) > 50
    assert [str(path) for path in added if mode(path) != (0o2770 if path.is_dir() else 0o660)] == []


def test_a_second_command_says_what_it_waits_for_and_history_does_not_wait(tmp_path, capsys):
    study = clinic_study("absent")
    with ThreadPoolExecutor() as threads, Workspace(tmp_path).locked("retrain"):
        assert threads.submit(stablerisk.history, study, tmp_path).result(timeout=60)["history"] == []
        pruning = threads.submit(stablerisk.prune, study, tmp_path)
        said = ""
        deadline = time.monotonic() + 60
        while f"waiting for retrain (process {os.getpid()}" not in said:
            assert time.monotonic() < deadline
            said += capsys.readouterr().err
        assert not pruning.done()
    assert pruning.result()["pruned"] == []


def test_a_lease_says_who_holds_it(tmp_path):
    path = UPath(f"memory://{tmp_path}/lease")
    with lease(path, "retrain"), pytest.raises(pytest.fail.Exception, match="retrain"), lease(path, "", pytest.fail):
        pass


@pytest.mark.parametrize(("place", "message"), [("dbfs:/models", "/dbfs"), ("ftp://localhost/x", "s3://")])
def test_a_place_that_cannot_be_a_workspace_gets_a_message(tmp_path, monkeypatch, place, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        stablerisk.ingest(clinic_study("absent"), place)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("content", ["{", "[]", '{"folders": []}'])
def test_another_program_s_workspace_file_is_left_alone(tmp_path, content):
    (tmp_path / "workspace.json").write_text(content)
    with pytest.raises(InputError, match="not a workspace"):
        Workspace(tmp_path)
    with pytest.raises(InputError, match="Cannot use"):
        Workspace(tmp_path / "workspace.json")
    assert (tmp_path / "workspace.json").read_text() == content
