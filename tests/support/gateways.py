"""What the tests of a node's ways in and out share."""

import pytest

from kernelmesh.learners.registry import live_method
from kernelmesh.model.batch import Batch
from kernelmesh.model.schema import Schema
from tests.support.fleet import SCHEMA, Fleet, make_batch


@pytest.fixture(scope="module")
def module_fleet(tmp_path_factory):
    """As `fleet`, for tests that can share their nodes."""
    fleet = Fleet(tmp_path_factory.mktemp("fleet"))
    yield fleet
    fleet.close()
    for process in fleet.processes:
        assert not process.popen or "Traceback" not in process.log(), process.log()


def records(batch):
    pairs = zip(batch.inputs.tolist(), batch.labels.tolist(), strict=True)
    return [{"a": a, "b": b, "y": y} for (a, b), y in pairs]


def classifier(*classes):
    """A model whose sample has the second class where a is positive."""
    inputs = make_batch(300, seed=999).inputs
    sample = Batch(inputs, (inputs[:, 0] > 0).astype(float))
    return live_method("consensus").build_model(Schema(SCHEMA.inputs, "y", classes), sample, {})
