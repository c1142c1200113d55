"""A workspace on S3: its lock, its files, and each kind of credentials."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow as pa
import pytest
import s3fs
from upath import UPath

from stablerisk.pipeline.engines import Engines
from stablerisk.serving.service import Overtaken, Service
from stablerisk.shared.errors import EngineError, InputError
from stablerisk.shared.jobs import Job
from stablerisk.shared.stages.ingest import SnapshotRequest
from stablerisk.shared.storage import credentials, tables
from stablerisk.shared.storage.files import read_json, write_json
from stablerisk.shared.storage.workspace import Workspace

pytestmark = pytest.mark.cluster


def test_on_s3_one_command_at_a_time_holds_the_workspace_and_one_promotion_stands(s3):
    workspace, order = Workspace("s3://bucket/contested"), []

    def hold(name):
        with workspace.locked():
            order.append(name)
            time.sleep(0.5)
            order.append(name)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(hold, "ab"))
    assert "".join(order) in ("aabb", "bbaa")
    for _ in range(2):
        ours, theirs = (Service(workspace, "study") for _ in range(2))
        ours.record(None, "promoted", "ours", "", "")
        with pytest.raises(Overtaken):
            theirs.record(None, "promoted", "theirs", "", "")


def test_on_s3_a_file_can_be_read_while_it_is_being_replaced(s3):
    path, seen = UPath("s3://bucket/progress.json"), set()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [write_json(path, [step] * (step % 7 + 1)) for step in range(100)])
        while not writing.done():
            seen.add(tuple(read_json(path) or ()))
        writing.result()
    assert len(seen) > 5 and all(len(steps) == steps[0] % 7 + 1 for steps in seen if steps)


def test_a_failed_stage_s_log_is_copied_to_the_workspace(s3, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))

    class Failing(Engines):
        def execute(self, job, folder, log):
            log.write_text("what went wrong")
            return {"engine_error": "RuntimeError"}

    workspace = Workspace("s3://bucket/failing")
    request = SnapshotRequest(tables={}, database=None, format="")
    with pytest.raises(EngineError, match="log is s3://bucket/failing/logs/") as failure:
        Failing().run(Job(request, workspace.root, workspace.root), workspace)
    assert UPath(str(failure.value).split()[-1].rstrip(".")).read_text() == "what went wrong"


@pytest.fixture
def by_web_identity(s3, monkeypatch, tmp_path):
    """A token service that gives the server's keys for the pod's token, and no other credentials."""

    class TokenService(BaseHTTPRequestHandler):
        def do_POST(self):
            has_token = b"WebIdentityToken=pods-token" in self.rfile.read(int(self.headers["Content-Length"]))
            keys = f"<AccessKeyId>{s3.key}</AccessKeyId><SecretAccessKey>{s3.secret}</SecretAccessKey><SessionToken/>"
            found = f"<Credentials>{keys}<Expiration>2200-01-01T00:00:00Z</Expiration></Credentials>"
            answer = f"<Response><AssumeRoleWithWebIdentityResult>{found}</AssumeRoleWithWebIdentityResult></Response>"
            self.send_response(200 if has_token else 403)
            self.end_headers()
            self.wfile.write(answer.encode() if has_token else b"<ErrorResponse/>")

    (tmp_path / "token").write_text("pods-token")
    with HTTPServer(("127.0.0.1", 0), TokenService) as service:
        threading.Thread(target=service.serve_forever).start()
        monkeypatch.delenv("AWS_PROFILE")
        monkeypatch.setenv("AWS_ENDPOINT_URL", s3.variables["AWS_ENDPOINT_URL"])
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", f"http://127.0.0.1:{service.server_port}")
        monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/stablerisk")
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
        s3fs.S3FileSystem.clear_instance_cache()
        yield
        s3fs.S3FileSystem.clear_instance_cache()
        service.shutdown()


def test_a_web_identity_opens_files_and_tables_and_is_lent_as_keys(s3, by_web_identity):
    table = Workspace("s3://bucket/by-identity").root / "table"
    tables.write_table(table, pa.table({"number": [1, 2]}))
    assert tables.read_frame(table).number.tolist() == [1, 2]
    lent = credentials.to_lend()
    assert lent["AWS_SECRET_ACCESS_KEY"] == s3.secret
    assert not {"AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE"} & lent.keys()


def test_a_profile_that_does_not_exist_is_named(s3, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "absent")
    with pytest.raises(InputError, match="no credentials for S3.*absent"):
        Workspace("s3://bucket/workspace")


def test_an_executor_takes_the_latest_keys_unless_it_has_its_own(monkeypatch):
    monkeypatch.setattr(credentials, "_borrowed", {})
    monkeypatch.setattr(os, "environ", {})
    credentials.borrow({"AWS_SECRET_ACCESS_KEY": "first", "AWS_SESSION_TOKEN": "expires"})
    credentials.borrow({"AWS_SECRET_ACCESS_KEY": "second"})
    assert os.environ == {"AWS_SECRET_ACCESS_KEY": "second"}
    os.environ["AWS_PROFILE"] = "own"
    credentials.borrow({"AWS_SECRET_ACCESS_KEY": "third", "AWS_REGION": "north"})
    assert os.environ == {"AWS_PROFILE": "own", "AWS_REGION": "north"}
