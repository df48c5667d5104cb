"""Saved learners and whole fleets that release 0.1.0 wrote open, and predict about as well.

The data is made up. Each `recorded.json` has held-out `rows`, their true `labels`, and what 0.1.0
predicted for them, with a class given by its index. `time-order` drifts, and its held-out rows are
the next 200. `short` was saved before it had settled. The fleets ran as real services on the model
file `consensus/model.km`, and were stopped cleanly. `gate` saw no label.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from kernelmesh.client import Client
from kernelmesh.embedded import Learner
from tests.support.fleet import (
    eventually,
    running_fleet,
    samples_by_origin,
    start_together,
    wait_for_agreement,
)

KEPT = Path(__file__).parents[1] / "formats" / "0.1.0"


def read_recorded(directory):
    return json.loads((directory / "recorded.json").read_text())


def error(values, recorded):
    if classes := recorded.get("classes"):
        return np.mean(np.array(values) != [classes.index(label) for label in recorded["labels"]])
    return np.mean((np.array(values) - recorded["labels"]) ** 2)


def assert_about_as_good(estimate, released, recorded):
    served, shared = released["predictions"], released["shared_predictions"]
    assert error(estimate.values, recorded) <= 1.1 * error(served, recorded)
    assert error(estimate.shared_values, recorded) <= 1.1 * error(shared, recorded)


@pytest.mark.parametrize(
    "name", ["time-order", "short", "two-classes", "four-classes", "omkl", "halk"]
)
def test_a_saved_learner_opens_with_its_samples_and_its_error(name):
    recorded = read_recorded(KEPT / "embedded" / name)
    learner = Learner.load(KEPT / "embedded" / name / "learner.state")
    assert learner._node.score.samples == recorded["samples"]
    # Rows without labels are only predicted.
    predictions = learner.learn_many(recorded["rows"])
    assert list(predictions.classes) == recorded["classes"]
    assert_about_as_good(predictions.estimate, recorded, recorded)


@pytest.mark.parametrize("method", ["omkl", "halk"])
def test_a_method_that_has_not_changed_predicts_the_same_values(method):
    recorded = read_recorded(KEPT / "embedded" / method)
    learner = Learner.load(KEPT / "embedded" / method / "learner.state")
    values = learner.predict_many(recorded["rows"])
    assert values == pytest.approx(recorded["predictions"], abs=1e-4)


def check_node(node, recorded):
    released = recorded["nodes"][node.name]
    with Client(str(node.address)) as client:
        assert client.status()["samples"] == released["samples"]
        assert_about_as_good(client.predict(recorded["rows"]).estimate, released, recorded)


@pytest.mark.parametrize("layout", ["mesh", "centre"])
def test_each_node_of_a_fleet_opens_alone_and_then_all_agree(layout):
    directory = KEPT / "fleets" / layout
    recorded = read_recorded(directory)
    with running_fleet() as fleet:
        fleet.model = KEPT / "consensus" / "model.km"
        centre, nodes = fleet.add("fusion", start=False) if layout == "centre" else None, []
        for name in recorded["nodes"]:
            nodes.append(fleet.add(name, fusion=centre, peers=() if centre else nodes, start=False))
        for member in fleet.processes:
            shutil.copytree(directory / member.name, member.state)

        for node in nodes:
            check_node(node.start(), recorded)
            assert node.stop() == 0

        start_together(*fleet.processes)
        hub = centre or nodes[0]
        eventually(lambda: hub.status().peers_connected == len(fleet.processes) - 1)
        wait_for_agreement(*fleet.processes)
        for node in nodes:
            check_node(node, recorded)
        counted = samples_by_origin(hub)
        for origin, published in recorded["samples_by_origin"].items():
            assert published <= counted[origin] <= recorded["nodes"][origin]["samples"]
