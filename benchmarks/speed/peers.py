"""River and Vowpal Wabbit, each row predicted and then learned. Preparing rows is not timed."""

import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import vowpalwabbit
from river import forest, preprocessing

from benchmarks.speed.data import error_of, records, shuffled
from kernelmesh.sim.stream import Stream


class Run(NamedTuple):
    rows_per_s: float  # of CPU time
    error: str


@cache
def river_forest(folder: Path, name: str, limit: int) -> Run:
    stream = shuffled(folder, name, limit)
    if stream.schema.classes:
        model = forest.ARFClassifier(seed=0)
    else:
        model = preprocessing.StandardScaler() | forest.ARFRegressor(seed=0)
    rows, values = list(zip(records(stream), stream.batch.labels.tolist(), strict=True)), []
    started = time.process_time()
    for inputs, label in rows:
        values.append(model.predict_one(inputs) or 0)
        model.learn_one(inputs, label)
    return Run(len(rows) / (time.process_time() - started), error_of(values, stream))


def vowpal_wabbit(stream: Stream) -> Run:
    inputs, labels = stream.batch.inputs, stream.batch.labels
    classifying = bool(stream.schema.classes)
    centre, scale = (0.5, 0.5) if classifying else (labels.mean(), labels.std())
    standardised = (inputs - inputs.mean(axis=0)) / np.maximum(inputs.std(axis=0), 1e-9)
    lines = [
        f"{label:g} | " + " ".join(f"{index}:{value:.5g}" for index, value in enumerate(cells))
        for cells, label in zip(standardised, (labels - centre) / scale, strict=True)
    ]
    loss = "logistic" if classifying else "squared"
    workspace = vowpalwabbit.Workspace(f"-q :: --quiet --loss_function {loss}")
    scores = []
    started = time.process_time()
    for line in lines:
        # Learning leaves behind the prediction that it made first, which saves a second parse.
        example = workspace.parse(line)
        workspace.learn(example)
        scores.append(example.get_simplelabel_prediction())
        workspace.finish_example(example)
    seconds = time.process_time() - started
    values = np.array(scores) > 0 if classifying else centre + scale * np.array(scores)
    return Run(len(lines) / seconds, error_of(values, stream))
