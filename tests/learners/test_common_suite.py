"""What every learner must do, the baselines and yardsticks too."""

from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
import pytest

from kernelmesh.learners.base import NodeContext
from kernelmesh.schema.batch import Batch
from kernelmesh_research.contenders import CONTENDERS, method_named, run
from tests.support.streams import ripple

ROWS = 240

pytestmark = [
    pytest.mark.parametrize("name", CONTENDERS),
    pytest.mark.parametrize("classes", [0, 2], ids=["regression", "classification"]),
]


@cache
def undisturbed(name, classes):
    return run(name, ripple(ROWS, classes), {})


def assert_same_run(name, classes, after_round=None):
    expected = undisturbed(name, classes)
    result = run(name, ripple(ROWS, classes), {}, after_round=after_round)
    assert np.ptp(expected.values) > 0
    np.testing.assert_array_equal(result.values, expected.values)
    np.testing.assert_array_equal(result.shared_values, expected.shared_values)
    assert result.payload_bits == expected.payload_bits


def test_the_same_seed_gives_the_same_result(name, classes):
    assert_same_run(name, classes)


def test_a_restored_snapshot_continues_identically(name, classes):
    restored_at = []

    def restore_every_learner(dealt, network):
        if dealt < (len(restored_at) + 1) * ROWS // 4:
            return
        restored_at.append(dealt)
        for node in network.nodes:
            context = NodeContext(node.name, Random(dealt))
            fresh = method_named(name).learner(node.model, context)
            fresh.load(node.learner.save())
            if node.pooling:
                contributions = node.ledger.contributions(node.ledger.contributors())
                fresh.follow(node.pooling.pool(contributions))
            for neighbour in node.replica.neighbours:
                fresh.greet(neighbour)
            node.participant.learner = fresh

    assert_same_run(name, classes, restore_every_learner)
    assert len(restored_at) == 4


def test_predicting_changes_nothing(name, classes):
    inputs = ripple(5).batch.inputs

    def predict_everywhere(dealt, network):
        for node in network.nodes:
            assert node.predict(inputs[:0]).values.shape == (0,)
            np.testing.assert_array_equal(node.predict(inputs).values, node.predict(inputs).values)

    assert_same_run(name, classes, predict_everywhere)


def test_a_prediction_uses_neither_its_own_label_nor_a_later_one(name, classes):
    # Past the rows that the model file is built from.
    stream, cut = ripple(540, classes), 522
    labels = stream.batch.labels.copy()
    labels[cut:] = 1 - labels[cut:]
    altered = replace(stream, batch=Batch(stream.batch.inputs, labels))
    one, other = (run(name, each, {}).values for each in (stream, altered))
    np.testing.assert_allclose(one[: cut + 1], other[: cut + 1], rtol=1e-12)


def test_missing_and_wild_inputs_give_finite_predictions(name, classes):
    stream = ripple(120, classes)
    inputs = stream.batch.inputs
    inputs[3::7, 0], inputs[5::11], inputs[50], inputs[90, 1] = np.nan, np.nan, 1e300, -1e300
    assert np.isfinite(run(name, stream, {}).values).all()
