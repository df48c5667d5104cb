"""The streams that the benchmarks run on."""

from functools import cache
from pathlib import Path

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.registry import live_method
from kernelmesh.member.score import losses
from kernelmesh.model.file import Model
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.sim.stream import Stream, deal
from kernelmesh.tables.dataset import load_dataset

BATCH_ROWS = 1000
LIMIT = 35_000


@cache
def _rows(folder: Path, name: str) -> tuple[Schema, Batch]:
    dataset = load_dataset(folder / f"{name}.csv.gz", "target")
    return dataset.schema, dataset.batch


def shuffled(folder: Path, name: str, limit: int | None = None, nodes: int = 20) -> Stream:
    return deal(*_rows(folder, name), nodes, shuffle=0, limit=limit)


def unshuffled(folder: Path, name: str, limit: int) -> Stream:
    return deal(*_rows(folder, name), 1, limit=limit)


def lengthened(stream: Stream, times: int) -> Stream:
    """The same rows, `times` over, in a new order each time."""
    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(len(stream.batch)) for _ in range(times)])
    return deal(stream.schema, stream.batch[order], stream.nodes)


def synthetic(rows: int, inputs: int, classes: int, nodes: int = 1) -> Stream:
    """Labels from a smooth function of a few mixtures of the inputs."""
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(rows, inputs)).round(3)
    scores = np.sin(cells @ rng.normal(size=(inputs, classes)) / inputs**0.5)
    schema = Schema(
        tuple(Input(f"x{index}") for index in range(inputs)),
        "target",
        tuple(map(str, range(classes))),
    )
    return deal(schema, Batch(cells, scores.argmax(axis=1).astype(float)), nodes)


def default_model(stream: Stream) -> Model:
    return stream.build_model(live_method("consensus"), {})


def records(stream: Stream) -> list[dict[str, float]]:
    names = [each.name for each in stream.schema.inputs]
    return [dict(zip(names, row, strict=True)) for row in stream.batch.inputs.tolist()]


def batches(stream: Stream) -> list[Batch]:
    starts = range(0, len(stream.batch), BATCH_ROWS)
    return [stream.batch[start : start + BATCH_ROWS] for start in starts]


def spelled(labels: Floats, stream: Stream) -> np.ndarray:
    """Labels as a program would hold them. Every class here is a whole number."""
    classes = stream.schema.classes
    return np.array(classes, int)[labels.astype(int)] if classes else labels


def error_of(values: Floats | list[float], stream: Stream) -> str:
    classifying = bool(stream.schema.classes)
    error = losses(np.asarray(values, float), stream.batch.labels, classifying).mean()
    return f"{error:.2%}" if classifying else f"{error:.4g}"
