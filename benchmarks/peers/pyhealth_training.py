"""PyHealth's GRU or RETAIN at its defaults (size 128). Prints each epoch's seconds of training and its AUROC."""

import json
import sys
import time
from pathlib import Path

import torch
from pyhealth.datasets import create_sample_dataset, get_dataloader
from pyhealth.models import RETAIN, RNN
from pyhealth.trainer import Trainer


def curve(backbone, samples_file, batch_size, epochs):
    samples, schemas = json.loads(Path(samples_file).read_text()), ({"visits": "nested_sequence"}, {"label": "binary"})
    train = create_sample_dataset(samples["train"], *schemas)
    fitted = {"input_processors": train.input_processors, "output_processors": train.output_processors}
    valid = get_dataloader(create_sample_dataset(samples["valid"], *schemas, **fitted), 512)
    torch.manual_seed(0)
    model = {"gru": RNN, "retain": RETAIN}[backbone](train)
    # Trainer.train would start a new optimiser at each call, so its loop is written out to time each epoch.
    judge, optimiser = Trainer(model, metrics=["roc_auc"], enable_logging=False), torch.optim.Adam(model.parameters())
    batches, seconds, points = get_dataloader(train, int(batch_size), shuffle=True), 0, []
    while len(points) < int(epochs):
        started = time.perf_counter()
        model.train()
        for batch in batches:
            optimiser.zero_grad()
            model(**batch)["loss"].backward()
            optimiser.step()
        seconds += time.perf_counter() - started
        points.append((seconds, judge.evaluate(valid)["roc_auc"]))
        if max(points, key=lambda point: point[1]) not in points[-2:]:
            break
    return points


if __name__ == "__main__":
    print(json.dumps(curve(*sys.argv[1:])))
