"""What a consensus fleet learns, and on how many bits."""

from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
import pytest

from kernelmesh.learners.base import NodeContext
from kernelmesh.learners.consensus import METHOD
from kernelmesh.schema.batch import Batch
from kernelmesh.sim.network import Network
from kernelmesh.sim.simulator import simulate
from kernelmesh_research.accuracy.confidence import reliability
from kernelmesh_research.contenders import method_named, run
from tests.support.sensors import excess, late_excess, readings, stream_of

pytestmark = pytest.mark.filterwarnings("error")
ROWS = 4000
UNSEEN = readings(3000, seed=1)


@cache
def pooled_excess():
    return late_excess(run("pooled", stream_of(readings(ROWS)), {}))


def network_for(stream, topology, nodes=None):
    return Network(stream.build_model(METHOD, {}), METHOD, nodes or stream.nodes, topology)


def feed_in_one_burst(network, stream):
    for owner in range(stream.nodes):
        network.nodes[owner].learn(
            stream.batch[np.flatnonzero(stream.owners == owner)], network.now
        )


@pytest.mark.parametrize(
    ("topology", "split"),
    [
        *((topology, "round-robin") for topology in ("mesh", "ring", "fusion")),
        *(("mesh", split) for split in ("label", "feature")),
    ],
)
def test_the_shared_model_comes_close_to_the_pooled_fit(topology, split):
    result = simulate(stream_of(readings(ROWS), split=split), METHOD, topology=topology)
    assert late_excess(result, shared=True) < 1.2 * pooled_excess()
    assert result.summary()["payload_bits_per_sample"] < 20


def test_a_node_alone_learns_nearly_as_fast_as_exact_ridge_regression():
    stream = stream_of(readings(ROWS), 20)
    ridge = simulate(stream, method_named("pooled"), topology=None)
    assert run("local", stream, {}).losses().mean() < 1.18 * ridge.losses().mean()


def test_updates_grow_with_the_logarithm_of_the_stream():
    short, long = (simulate(stream_of(readings(rows), 4), METHOD) for rows in (1600, 16_000))
    assert long.messages < 2 * short.messages


def test_detail_trades_bits_for_error():
    coarse, fine = (simulate(stream_of(readings(ROWS)), METHOD, {"detail": d}) for d in (0.1, 4))
    assert 5 * coarse.payload_bits < fine.payload_bits
    assert coarse.losses().mean() > fine.losses().mean()


@pytest.mark.parametrize(
    ("nodes", "topology", "split"),
    [
        (1, "mesh", "label"),
        (8, "mesh", "round-robin"),
        (8, "ring", "label"),
        (8, "fusion", "feature"),
    ],
)
def test_a_fleet_fed_in_one_burst_settles_and_goes_quiet(nodes, topology, split):
    stream = stream_of(readings(ROWS), nodes, split=split)
    network = network_for(stream, topology, nodes + 1)
    feed_in_one_burst(network, stream)
    network.settle()
    bits = network.payload_bits()
    network.run_for(300)
    assert network.payload_bits() == bits
    # The last node has had no data.
    estimate = network.nodes[-1].predict(UNSEEN.inputs)
    assert excess(estimate.values, UNSEEN) < 1.15 * pooled_excess()
    is_covered = (estimate.interval[:, 0] < UNSEEN.labels) & (
        UNSEEN.labels < estimate.interval[:, 1]
    )
    assert is_covered.mean() > 0.8


@pytest.mark.parametrize("rows_between_exchanges", [40, 400])
def test_slow_links_and_an_unrepresentative_sample_do_not_unsettle_it(rows_between_exchanges):
    batch = readings(8000)
    narrow = Batch(batch.inputs[0] + (batch.inputs[:50] - batch.inputs[0]) / 2, batch.labels[:50])
    model = METHOD.build_model(stream_of(batch).schema, narrow, {})
    network = Network(model, METHOD, 8, "mesh")
    for turn in np.arange(len(batch)).reshape(-1, rows_between_exchanges):
        for node, rows in zip(network.nodes, np.split(turn, 8), strict=True):
            node.learn(batch[rows], network.now)
        network.run_for(0.1)
    pooled = Network(model, method_named("pooled"), 1, None).nodes[0]
    pooled.learn(batch, 0.0)
    ours, best = (node.predict(UNSEEN.inputs).shared_values for node in (network.nodes[0], pooled))
    assert excess(ours, UNSEEN) < 1.25 * excess(best, UNSEEN)


def test_a_node_cut_off_from_its_centre_keeps_learning():
    stream = stream_of(readings(ROWS), 2)
    network = network_for(stream, "fusion")
    node = network.nodes[0]
    node.learn(stream.batch[:12], network.now)
    network.settle()
    network.stop(network.members[-1])
    for rows in np.arange(12, 2012).reshape(-1, 20):
        node.learn(stream.batch[rows], network.now)
    estimate = node.predict(UNSEEN.inputs)
    assert excess(estimate.values, UNSEEN) < 1.8 < excess(estimate.shared_values, UNSEEN) / 3


@pytest.mark.parametrize("kept_rows", [0, 400])
def test_a_centre_rebuilds_its_total_from_nothing_or_from_an_older_one(kept_rows):
    def ledger_after(rows):
        stream = stream_of(readings(ROWS))
        network = network_for(stream, "fusion")
        feed_in_one_burst(network, replace(stream, owners=stream.owners[:rows]))
        network.settle()
        return network.members[-1]

    centre, published = ledger_after(ROWS), ledger_after(kept_rows).replica.published()
    origins = [name for name in centre.ledger.contributors() if name != centre.name]
    contributions, pooling = centre.ledger.contributions(origins), centre.pooling
    layout = pooling.total_layout
    increment = pooling.summarise(contributions, published)
    total = layout.apply(published, layout.encode(9, published, increment))
    assert pooling.summarise(contributions, total) is None
    learner = METHOD.learner(centre.model, NodeContext("new", Random(0)))
    learner.follow(pooling.read_total(total))
    assert excess(learner.predict(UNSEEN.inputs).values, UNSEEN) < 1.2 * pooled_excess()


def test_a_stream_in_time_order_is_tracked():
    batch = readings(ROWS)
    drift = np.random.default_rng(2).normal(0, 0.04, ROWS).cumsum()
    stream = stream_of(Batch(batch.inputs, batch.labels + drift), 4)
    result = simulate(stream, METHOD)
    assert late_excess(result) < late_excess(run("pooled", stream, {})) / 2
    assert 0.88 < reliability(result) < 0.92


def test_intervals_cover_nine_in_ten_whatever_the_noise():
    batch = readings(ROWS)
    noise = np.random.default_rng(2).standard_t(2, ROWS) * np.linspace(0.1, 1, ROWS)
    result = simulate(stream_of(Batch(batch.inputs, batch.labels + noise)), METHOD)
    assert 0.88 < reliability(result) < 0.92


@pytest.mark.parametrize("classes", [2, 5, 64])
def test_classes_are_learned_with_calibrated_probabilities(classes):
    rng = np.random.default_rng(0)
    labels, centres = rng.integers(classes, size=ROWS), rng.normal(0, 1.2, (classes, 4))
    points = centres[labels] + rng.normal(size=(ROWS, 4))
    least = np.mean(np.square(points[:, None] - centres).sum(axis=2).argmin(axis=1) != labels)
    stream = stream_of(Batch(points, labels.astype(float)), 4, classes)
    result = simulate(stream, METHOD)
    summary = result.summary()
    assert summary["error_second_half"] < least + 0.05
    assert summary["payload_bits_per_sample"] < 10 * classes
    assert reliability(result) < 0.04


@pytest.mark.parametrize("kind", ["few rows", "typed ranges", "few labels", "no labels"])
def test_a_poor_sample_does_little_harm(kind):
    stream, rng = stream_of(readings(ROWS)), np.random.default_rng(3)
    inputs, labels = stream.batch.inputs[:500], stream.batch.labels[:500]
    draws = rng.normal(inputs.mean(axis=0), np.ptp(inputs, axis=0) / 4, inputs.shape)
    sample = {
        "few rows": stream.batch[:8],
        "typed ranges": Batch(draws, rng.normal(22, 4, 500)),
        "few labels": Batch(inputs, np.where(np.arange(500) % 20, np.nan, labels)),
        "no labels": Batch(inputs, np.full(500, np.nan)),
    }[kind]
    method = replace(METHOD, prepare=lambda schema, _, given: METHOD.prepare(schema, sample, given))
    assert late_excess(simulate(stream, method)) < 1.4 * pooled_excess()
