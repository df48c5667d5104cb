"""The embedded learner and the simulator, beside River and Vowpal Wabbit."""

import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.speed.data import (
    BATCH_ROWS,
    LIMIT,
    batches,
    default_model,
    error_of,
    lengthened,
    records,
    shuffled,
    spelled,
    unshuffled,
)
from benchmarks.speed.peers import Run, river_forest, vowpal_wabbit
from benchmarks.speed.report import heading, table
from kernelmesh.embedded import Learner
from kernelmesh.sim.stream import Stream

REGRESSION = ("air", "blood", "energy")
CLASSIFICATION = ("activity", "banana", "eeg", "spambase")
SETS = REGRESSION + CLASSIFICATION
# River's regression forest takes minutes on more.
_RIVER_LIMIT = 8000
_Cells = tuple[str | float, ...]


def in_batches(folder: Path) -> None:
    def measure(name: str) -> _Cells:
        stream = shuffled(folder, name, LIMIT)
        ours, theirs = learn_in_batches(stream), vowpal_wabbit(stream)
        longer = learn_in_batches(lengthened(stream, 10))
        return *_compare(name, ours, theirs), longer.rows_per_s / theirs.rows_per_s

    _heading(f"Embedded, batches of {BATCH_ROWS:,}", "Vowpal Wabbit", "Ratio, ten times as long")
    table(map(measure, SETS), ratios=(3, 6))


def in_time_order(folder: Path) -> None:
    def measure(name: str) -> _Cells:
        stream = unshuffled(folder, name, LIMIT)
        singly = learn_row_by_row(unshuffled(folder, name, _RIVER_LIMIT))
        return *_compare(name, learn_in_batches(stream), vowpal_wabbit(stream)), singly.rows_per_s

    _heading("Embedded, batches in time order", "Vowpal Wabbit", "One row at a time")
    table(map(measure, (*REGRESSION, "eeg")), ratios=(3,))


def row_by_row(folder: Path) -> None:
    def measure(name: str) -> _Cells:
        ours = learn_row_by_row(shuffled(folder, name, _RIVER_LIMIT))
        return _compare(name, ours, river_forest(folder, name, _RIVER_LIMIT))

    _heading("Embedded, one row at a time", "River")
    for names in (REGRESSION, CLASSIFICATION):
        table(map(measure, names), ratios=(3,))


def simulator(folder: Path) -> None:
    def measure(name: str) -> _Cells:
        ours, seconds = _simulate(folder / f"{name}.csv.gz")
        return *_compare(name, ours, river_forest(folder, name, _RIVER_LIMIT)), seconds

    _heading("`simulate`, 20 nodes on a mesh", "River", "Seconds, start to finish")
    table(map(measure, REGRESSION), ratios=(3,))


def learn_in_batches(stream: Stream) -> Run:
    learner = Learner.from_model(default_model(stream))
    parts = [(part.inputs, spelled(part.labels, stream)) for part in batches(stream)]
    started = time.process_time()
    answers = [learner.learn_many(inputs, labels) for inputs, labels in parts]
    seconds = time.process_time() - started
    values = [value for answer in answers for value in answer.values]
    return Run(len(values) / seconds, error_of(_unspelled(values, stream), stream))


def learn_row_by_row(stream: Stream) -> Run:
    learner, values = Learner.from_model(default_model(stream)), []
    rows = list(zip(records(stream), spelled(stream.batch.labels, stream).tolist(), strict=True))
    started = time.process_time()
    for inputs, label in rows:
        values.append(learner.predict_one(inputs))
        learner.learn_one(inputs, label)
    seconds = time.process_time() - started
    return Run(len(rows) / seconds, error_of(_unspelled(values, stream), stream))


def _simulate(path: Path) -> tuple[Run, float]:
    command = [sys.executable, "-m", "kernelmesh", "simulate", str(path)]
    options = ["--target=target", "--shuffle=0", f"--limit={_RIVER_LIMIT}", "--json"]
    started = time.monotonic()
    summary = json.loads(subprocess.check_output(command + options))
    seconds = time.monotonic() - started
    return Run(summary["samples"] / summary["cpu_seconds"], f"{summary['error']:.4g}"), seconds


def _unspelled(values: list[object], stream: Stream) -> list[object]:
    classes = stream.schema.classes
    return [classes.index(str(value)) for value in values] if classes else values


def _heading(title: str, peer: str, *more: str) -> None:
    columns = "Set", "Rows per CPU second", peer, "Ratio", "Error", f"{peer}'s error"
    heading(title, *columns, *more)


def _compare(name: str, ours: Run, theirs: Run) -> _Cells:
    ratio = ours.rows_per_s / theirs.rows_per_s
    return name, ours.rows_per_s, theirs.rows_per_s, ratio, ours.error, theirs.error
