"""The work of predicting a row is reused to learn it, and only while it still holds."""

from random import Random

import numpy as np
import pytest

from kernelmesh.learners.base import NodeContext
from kernelmesh.learners.consensus import METHOD
from kernelmesh.member.node import Node
from kernelmesh.schema.batch import Batch
from tests.support.sensors import readings, schema_for


@pytest.mark.parametrize("classes", [0, 3])
def test_whatever_comes_between_predicting_a_row_and_learning_it(classes):
    batch = readings(300)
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
