"""An omkl or halk learner that 0.1.0 saved in the middle of a step continues as 0.1.0's did.

Each `.npz` holds the arrays of that release's snapshot. The halk node had a neighbour, a dual
variable above zero and a step that awaited its answer. The omkl node had half of a batch.
"""

import json
from pathlib import Path
from random import Random

import numpy as np
import pytest

from kernelmesh.learners.base import NodeContext
from kernelmesh.learners.registry import live_method
from kernelmesh.migrations.learners import migrate_learner
from kernelmesh.model.file import Model
from tests.support.fleet import make_batch

KEPT = Path(__file__).parents[1] / "formats" / "0.1.0" / "mid-step"
RECORDED = json.loads((KEPT / "recorded.json").read_text())


def open_learner(method):
    model = Model.from_bytes((KEPT / f"{method}.km").read_bytes())
    learner = live_method(method).learner(model, NodeContext("a", Random(0)))
    with np.load(KEPT / f"{method}.npz") as arrays:
        learner.load(migrate_learner(model, dict(arrays)))
    return model, learner


def test_omkl_publishes_the_same_next_update():
    model, learner = open_learner("omkl")
    batch = make_batch(2, seed=6)
    learner.learn(batch.inputs, batch.labels)
    increment = learner.propose(live_method("omkl").pooling(model).layout.empty, paused=False)
    assert increment.codes.tolist() == RECORDED["omkl"]["codes"]
    assert increment.figures == pytest.approx(RECORDED["omkl"]["figures"], abs=1)


def test_halk_goes_on_to_the_same_predictions_beside_a_new_neighbour():
    model, a = open_learner("halk")
    b = live_method("halk").learner(model, NodeContext("b", Random(0)))
    a.greet("b")
    b.greet("a")
    batch, served = make_batch(30, seed=6), []
    for inputs, label in zip(batch.inputs, batch.labels, strict=True):
        served.append(a.learn(inputs[None], label[None]).values.item())
        for name, speaker, listener in [("a", a, b), ("b", b, a), ("a", a, b)]:
            for note in speaker.speak():
                listener.hear(name, note.body)
    assert served == pytest.approx(RECORDED["halk"]["predictions"], abs=1e-6)
    assert [gauge.value for gauge in a.gauges()] == pytest.approx(RECORDED["halk"]["gauges"])
