"""A consensus fleet when the world changes, sensors break and readings are nonsense."""

from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
import pytest
from numpy.random import default_rng

from kernelmesh.learners.base import NodeContext
from kernelmesh.learners.consensus import METHOD
from kernelmesh.member.node import Node
from kernelmesh.schema.batch import Batch
from kernelmesh.sim.simulator import simulate
from tests.support import hazards
from tests.support.sensors import late_excess, readings, schema_for, stream_of

pytestmark = pytest.mark.filterwarnings("error")


def as_classes(batch):
    return Batch(batch.inputs, (batch.labels > 20).astype(float))


@cache
def sound_run():
    return simulate(stream_of(readings(4000), 20), METHOD)


def last_network(stream):
    networks = []
    result = simulate(stream, METHOD, after_round=lambda dealt, network: networks.append(network))
    return result, networks[-1]


@pytest.mark.parametrize(("classes", "dead"), [(0, 0), (0, 2), (2, 2)])
def test_the_shared_model_recovers_from_a_flip(classes, dead):
    batch = readings(9000)
    stream = stream_of(as_classes(batch) if classes else batch, 10, classes)
    assert hazards.recovery_from_flip(stream, dead, at=4000) < 1.5


@pytest.mark.parametrize("name", hazards.FAULTS)
def test_two_faulty_sensors_are_found_and_do_little_harm(name):
    if name == "gain":
        # About zero, this gain would also be an offset past belief.
        fault = hazards.Fault(lambda labels, earlier: 2 * labels - 20, good_samples=0)
    else:
        fault = hazards.FAULTS[name]
    harm = hazards.harm_of(fault, sound_run())
    assert harm.healthy < 1.1
    assert (harm.flagged, harm.wrongly_flagged) == (2, 0)


def test_a_sensor_with_an_offset_corrects_itself():
    # Uncorrected, it would be more than 10.
    assert hazards.harm_of(hazards.FAULTS["offset"], sound_run()).faulty < 2


def test_a_sensor_that_is_wild_from_its_first_sample_does_no_harm():
    harm = hazards.harm_of(hazards.FAULTS["code 65535"]._replace(good_samples=0), sound_run())
    assert harm.healthy < 1.1
    assert harm.flagged == 2


def test_a_mended_sensor_is_trusted_again_without_what_it_learned_while_broken():
    stream = stream_of(readings(6000), 5)
    rows = np.arange(1000, 3000)
    result, network = last_network(hazards.spoil(stream, rows[::5], hazards.flip))
    assert hazards.suspects(network) == set()
    assert late_excess(result, shared=True) < 1.1 * late_excess(simulate(stream, METHOD), True)


@pytest.mark.parametrize("split", ["label", "feature"])
def test_healthy_but_unusual_sites_keep_their_weight(split):
    batch = readings(4000)
    # Whole numbers, so that some sites see only one label.
    _, network = last_network(stream_of(Batch(batch.inputs, batch.labels.round()), 20, split=split))
    ledger = network.nodes[0].ledger
    standings = network.nodes[0].pooling.standings(ledger.contributions(ledger.contributors()))
    assert min(standing.weight for standing in standings) > 0.01


def test_a_node_does_not_blame_itself_when_the_shared_model_moves_away():
    batch = readings(1100)
    model = METHOD.build_model(schema_for(3), batch, {})
    node = Node(model, METHOD, NodeContext("a", Random(0)))
    node.learn(batch[:800], 0.0)
    learner, shared = node.learner, node.pooling.pool((node.replica.published(),))
    learner.follow(replace(shared, weights=-shared.weights, slow_weights=-shared.weights))
    for row in range(800, 1100):
        learner.learn(batch.inputs[row : row + 1], batch.labels[row : row + 1])
    assert len(learner.state.regimes.kept) == 1
    assert learner.state.regimes.present.statistics.samples > 1050


def test_a_label_that_rests_at_zero_every_night_is_not_a_fault():
    hours = np.arange(3000) % 150 / 150 * 24
    sun = np.maximum(-np.cos(hours / 24 * 2 * np.pi), 0)
    labels = sun * default_rng(0).uniform(0.7, 1, len(hours))
    _, network = last_network(stream_of(Batch(hours[:, None], labels), 1))
    assert len(network.nodes[0].learner.state.regimes.kept) == 1


@pytest.mark.parametrize("nonsense", [-127, 4e8])
@pytest.mark.parametrize("column", [0, "label"])
@pytest.mark.parametrize("row", [100, 1000])
def test_one_wild_value_changes_little(nonsense, column, row):
    batch = readings(3000)
    clean = simulate(stream_of(batch, 4), METHOD)
    (batch.labels if column == "label" else batch.inputs[:, column])[row] = nonsense
    result = simulate(stream_of(batch, 4), METHOD)
    assert np.abs(result.values[50:] - 20).max() < 10
    later = slice(1500 + row % 4, None, 4)
    assert result.losses()[later].mean() < 1.05 * clean.losses()[later].mean()
