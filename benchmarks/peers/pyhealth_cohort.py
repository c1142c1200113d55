"""Simulated claims to samples in PyHealth 2. It runs in PyHealth's own environment, and so imports nothing of ours.

PyHealth has no matching, so its samples are every eligible case and control.
"""

import json
import sys
from datetime import timedelta
from pathlib import Path

import yaml
from pyhealth.datasets import BaseDataset
from pyhealth.tasks import BaseTask

DATE_COLUMNS = {"outpat": "svcdate", "inpat": "disdate", "drug": "svcdate", "demo": None}


class HeartFailure(BaseTask):
    task_name = "heart_failure"
    input_schema = {"conditions": "nested_sequence"}
    output_schema = {"label": "binary"}

    def __call__(self, patient):
        # Its frame is read directly, which is far quicker than an Event object for each claim.
        claims = patient.data_source.drop_nulls("timestamp")
        columns = [column for column in claims.columns if "/dx" in column and "dxver" not in column]
        visits, outcome, required = {}, None, None
        for day, *cells in claims.select("timestamp", *columns).iter_rows():
            codes = {cell[:3] for cell in cells if cell}
            if codes:
                visits.setdefault(day, set()).update(codes)
            outcome = outcome or (day if codes & {"428", "I50"} else None)
            required = required or (day if codes & {"414", "I25"} else None)
        if not required:
            return []
        until = (outcome or max(visits)) - timedelta(days=180)
        history = [sorted(codes) for day, codes in visits.items() if day <= until]
        if required > until or len(history) < 11:
            return []
        return [{"patient_id": patient.patient_id, "conditions": history[-100:], "label": int(bool(outcome))}]


def build(claims, out, workers):
    tables = {}
    for table, day in DATE_COLUMNS.items():
        with open(f"{claims}/{table}.csv") as file:
            columns = file.readline().strip().lower().split(",")
        tables[table] = {
            "file_path": f"{table}.csv",
            "patient_id": "enrolid",
            "timestamp": day,
            "timestamp_format": "%m/%d/%Y",
            "attributes": [column for column in columns[1:] if not column.endswith("date")],
        }
    config = Path(out) / "config.yaml"
    config.write_text(yaml.safe_dump({"version": "1", "tables": tables}))
    dataset = BaseDataset(claims, list(tables), config_path=str(config), cache_dir=out, num_workers=int(workers))
    return {"rows": len(dataset.set_task(HeartFailure()))}


if __name__ == "__main__":
    print(json.dumps(build(*sys.argv[1:])))
