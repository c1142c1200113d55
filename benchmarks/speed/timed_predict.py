"""Prints the seconds that `predict` takes on pandas frames. It uses only public names, so any release can run it."""

import json
import sys
import time

from deltalake import DeltaTable

import stablerisk

if __name__ == "__main__":
    model = stablerisk.load_model(sys.argv[1])
    events, subjects = (DeltaTable(path).to_pandas(engine="datafusion") for path in sys.argv[2:])
    started = time.perf_counter()
    risks = model.predict(events, subjects, as_of="2017-07-01")
    print(json.dumps({"seconds": time.perf_counter() - started, "subjects": len(risks), "events": len(events)}))
