"""One small source, whose uninterrupted run every other way of running must repeat; a network; and S3 on it."""

import os
import secrets
from contextlib import ExitStack
from types import SimpleNamespace

import pandas as pd
import pytest
import s3fs
from upath import UPath

import stablerisk
from stablerisk.shared.storage import tables
from tests.cluster import servers
from tests.cluster.machines import Network
from tests.studies import make_study

STUDY = {
    "cohort.design": {"kind": "landmark", "dates": ["2014-01-01", "2015-12-01", "2016-07-01"], "horizon_days": 365},
    "shift": {"date": "2015-10-01"},
    "features.max_visits": 10,
    # With one batch of all the rows and no dropout, any number of workers takes the same steps.
    "train": {"backbone": "gru", "method": "reweight", "hidden": 8, "batch_size": 20_000, "dropout": 0}
    | {"baselines": False, "patience": 8, "epochs": 8},
}


def frame(table):
    return tables.read_frame(UPath(table)).sort_values(["subject_id", "prediction_date"], ignore_index=True)


@pytest.fixture(scope="session")
def embedded(engines, tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedded")
    stablerisk.simulate(folder / "simulated", patients=12_000, shifts=["population", "coding"], format="parquet")
    (folder / "claims").mkdir()
    for table in ("demo", "enroll", "outpat"):
        rows = pd.concat(map(pd.read_parquet, sorted((folder / "simulated").glob(f"{table}*"))))
        rows.filter(regex="ENROLID|DATE|DT|DX[12]|DOBYR|SEX").to_csv(folder / f"claims/{table}.csv", index=False)

    def study(changes=(), path=folder / "claims"):
        return make_study(path, STUDY | dict(changes))

    result = stablerisk.train(study(), folder / "workspace")

    def assert_repeated_by(other):
        assert other["quality"]["events_by_kind"] == result["quality"]["events_by_kind"]
        pd.testing.assert_frame_equal(frame(other["cohort"]), frame(result["cohort"]))
        risks = (frame(each["predictions"]).probability for each in (other, result))
        pd.testing.assert_series_equal(*risks, atol=1e-3)
        assert other["metrics"]["test_post"]["auroc"] == pytest.approx(
            result["metrics"]["test_post"]["auroc"], abs=0.01
        )

    return SimpleNamespace(folder=folder, study=study, assert_repeated_by=assert_repeated_by, frame=frame)


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    with ExitStack() as stack:
        yield Network(stack, tmp_path_factory.mktemp("network"), unseen=[tmp_path_factory.getbasetemp()])


@pytest.fixture(scope="session")
def s3(network):
    """The test, and the commands that it starts, have the keys and the server's address in a profile alone."""
    key = "tester"
    secret = secrets.token_hex(12)
    servers.start_s3(network, key, secret)
    variables = {
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_ENDPOINT_URL": servers.S3_ENDPOINT,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    config = network.folder / "aws-config"
    config.write_text(
        f"[profile team]\naws_access_key_id = {key}\naws_secret_access_key = {secret}\n"
        f"region = us-east-1\nendpoint_url = {servers.S3_ENDPOINT}\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_CONFIG_FILE", str(config))
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("AWS_PROFILE", "team")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        storage = s3fs.S3FileSystem()
        storage.mkdir("bucket")
        yield SimpleNamespace(key=key, secret=secret, variables=variables, storage=storage)
