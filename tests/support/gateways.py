"""What the tests of a node's ways in and out share."""

import pytest

from kernelmesh.learners.registry import live_method
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema
from tests.support.fleet import SCHEMA, make_batch, running_fleet


@pytest.fixture(scope="module")
def module_fleet():
    """As `fleet`, for tests that can share their nodes."""
    with running_fleet() as fleet:
        yield fleet


def records(batch):
    pairs = zip(batch.inputs.tolist(), batch.labels.tolist(), strict=True)
    return [{"a": a, "b": b, "y": y} for (a, b), y in pairs]


def classifier(*classes):
    """A model whose sample has the second class where a is positive."""
    inputs = make_batch(300, seed=999).inputs
    sample = Batch(inputs, (inputs[:, 0] > 0).astype(float))
    return live_method("consensus").build_model(Schema(SCHEMA.inputs, "y", classes), sample, {})
