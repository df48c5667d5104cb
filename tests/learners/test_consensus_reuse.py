"""Work that is reused or put off must give what doing it at once would."""

from random import Random

import numpy as np
import pytest

from kernelmesh.learners.base import NodeContext
from kernelmesh.learners.consensus import METHOD
from kernelmesh.learners.consensus.statistics import SufficientStatistics
from kernelmesh.member.node import Node
from kernelmesh.schema.batch import Batch
from tests.support.sensors import readings, schema_for


@pytest.mark.parametrize("classes", [0, 3])
def test_whatever_comes_between_predicting_a_row_and_learning_it(classes):
    batch = readings(300)
    batch.inputs[100:160, 2] = batch.inputs[100, 2]  # stuck
    batch.inputs[200:260, :2] = batch.inputs[200, :2]  # stuck, but not if only asked about
    if classes:
        batch = Batch(batch.inputs, np.floor(batch.labels) % classes)
    model = METHOD.build_model(schema_for(3, classes), batch[:200], {})
    quick, full = (Node(model, METHOD, NodeContext("node", Random(0))) for _ in range(2))
    for row, (inputs, label) in enumerate(zip(batch.inputs, batch.labels.tolist(), strict=True)):
        assert quick.predict_value(inputs) == full.predict(inputs[None]).values.item()
        if row % 7 == 0:
            quick.predict_value(batch.inputs[row - 1])
        if row % 13 == 0:
            for node in (quick, full):
                node.participant.observe(batch.inputs[:1], 0.0)
        for _ in range(2 if row % 11 == 0 else 1):
            quick.learn_row(inputs, label, 0.0)
            full.learn(batch[row : row + 1], 0.0)
    assert quick.participant.learner.save() == full.participant.learner.save()


@pytest.mark.parametrize("block", [1, 16, 128, 700])
def test_the_gram_matrix_has_every_row_when_it_is_read_and_few_rows_wait(block):
    rng, statistics = np.random.default_rng(0), SufficientStatistics.empty((5, 1))
    rows, weights = rng.normal(size=(700, 5)), rng.random(700)
    for start in range(0, len(rows), block):
        some = slice(start, start + block)
        statistics.add(rows[some], weights[some], rows[some, :1])
        assert sum(map(len, statistics.unsummed)) <= 128
    np.testing.assert_allclose(statistics.gram, rows.T * weights @ rows)
