"""Fits a GRU at its release's defaults to saved rows, and prints the seconds and validation loss after each epoch."""

import json
import sys
import time
from dataclasses import fields
from pathlib import Path

import numpy as np
from scipy import sparse

try:
    from stablerisk.ray_training.data.examples import Examples, Shape, Visits
    from stablerisk.ray_training.fitting.learners import Neural
    from stablerisk.ray_training.fitting.loop import Context
    from stablerisk.shared.study.settings import Train
except ImportError:
    # Where 0.2.0 has them.
    from stablerisk.ray_training.examples import Examples, Shape, Visits
    from stablerisk.ray_training.learners import Neural
    from stablerisk.ray_training.loop import Context
    from stablerisk.shared.settings import Train


def load(path):
    """Each token's group, and the training and validation rows."""
    saved = np.load(path)
    visits = Visits(sparse.load_npz(path.with_suffix(".tokens.npz")), saved["days"])
    names = [each.name for each in fields(Examples)[1:]]
    parts = (Examples(visits, *(saved[f"{part}.{name}"] for name in names)) for part in ("train", "valid"))
    return tuple(saved["groups"].tolist()), *parts


if __name__ == "__main__":
    groups, train, valid = load(Path(sys.argv[1]))
    learner = Neural(Shape(groups, train.static.shape[1], time=True), Train("gru", epochs=int(sys.argv[2])))
    starts = []
    curve = []
    context = Context(
        progress=lambda *_: starts.append(time.perf_counter()),
        on_epoch=lambda loss: curve.append((time.perf_counter() - starts[0], loss)),
    )
    learner.fit(train, valid, context)
    started = time.perf_counter()
    learner.logits(valid)
    print(json.dumps({"curve": curve, "scored": len(valid) / (time.perf_counter() - started)}))
