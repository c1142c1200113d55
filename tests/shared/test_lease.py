import json
import time

from upath import UPath

from stablerisk.shared.storage import lease


def test_a_lease_outlives_a_failed_renewal_and_leaves_another_s_alone(tmp_path, monkeypatch):
    path, tries, write = UPath(f"memory://{tmp_path}/lease"), [], lease.write_json

    def flaky(*arguments):
        tries.append(arguments)
        if len(tries) == 1:
            raise OSError
        write(*arguments)

    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.01)
    monkeypatch.setattr(lease, "write_json", flaky)
    with lease.lease(path):
        deadline = time.monotonic() + 60
        while len(tries) < 3:
            assert time.monotonic() < deadline
            time.sleep(0.01)
    assert not path.exists()

    monkeypatch.setattr(lease, "RENEW_SECONDS", 60)
    with lease.lease(path):
        path.write_text(json.dumps({"owner": "another"}))
    assert path.exists()
