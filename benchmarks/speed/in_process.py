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
from benchmarks.speed.report import heading, row
from kernelmesh.embedded import Learner
from kernelmesh.sim.stream import Stream

REGRESSION = ("air", "blood", "energy")
SETS = (*REGRESSION, "activity", "banana", "eeg", "spambase")
# River's regression forest takes minutes on more.
_RIVER_LIMIT = 8000


def in_batches(folder: Path) -> None:
    _heading(f"Embedded, batches of {BATCH_ROWS:,}", "Vowpal Wabbit", "Ratio, ten times as long")
    for name in SETS:
        stream, theirs = shuffled(folder, name, LIMIT), vowpal_wabbit(folder, name, LIMIT)
        ours, longer = learn_in_batches(stream), learn_in_batches(lengthened(stream, 10))
        _compare(name, ours, theirs, longer.rows_per_s / theirs.rows_per_s)


def in_time_order(folder: Path) -> None:
    heading("Embedded, in time order: rows per CPU second", "Set", "In batches", "One at a time")
    for name in (*REGRESSION, "eeg"):
        stream = unshuffled(folder, name, LIMIT)
        row(name, learn_in_batches(stream).rows_per_s, learn_row_by_row(stream).rows_per_s)


def row_by_row(folder: Path) -> None:
    _heading("Embedded, one row at a time", "River")
    for name in SETS:
        ours = learn_row_by_row(shuffled(folder, name, _RIVER_LIMIT))
        _compare(name, ours, river_forest(folder, name, _RIVER_LIMIT))


def simulator(folder: Path) -> None:
    _heading("`simulate`, 20 nodes on a mesh, median of five", "River", "Seconds, start to finish")
    for name in REGRESSION:
        ours, seconds = sorted(_simulate(folder / f"{name}.csv.gz") for _ in range(5))[2]
        _compare(name, ours, river_forest(folder, name, _RIVER_LIMIT), seconds)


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


def _compare(name: str, ours: Run, theirs: Run, *more: float) -> None:
    ratio = ours.rows_per_s / theirs.rows_per_s
    row(name, ours.rows_per_s, theirs.rows_per_s, ratio, ours.error, theirs.error, *more)
