"""OMKL at its defaults, and away from the lock step that the paper assumes."""

import numpy as np
import pytest

from kernelmesh.errors import InputError
from kernelmesh.learners.omkl import METHOD
from kernelmesh.learners.omkl.pooling import LARGEST_SUM
from kernelmesh.sim.network import Network
from kernelmesh.sim.simulator import simulate
from kernelmesh.wire.update import MAX_MAGNITUDE, Contribution
from tests.support.streams import late_error, ripple


def fleet(nodes, topology, **options):
    return Network(ripple(500, nodes=nodes).build_model(METHOD, options), METHOD, nodes, topology)


def own_figures(node):
    """Its samples and its steps."""
    return node.replica.published().figures[:2]


@pytest.mark.parametrize("topology", ["mesh", "fusion"])
@pytest.mark.parametrize(("classes", "most"), [(0, 0.15), (2, 0.12), (3, 0.2)])
def test_the_defaults_learn_in_raw_units(classes, most, topology):
    assert late_error(simulate(ripple(600, classes), METHOD, {}, topology)) < most


@pytest.mark.parametrize("classes", [2, 3])
def test_the_served_class_is_the_most_probable(classes):
    stream = ripple(100, classes, nodes=1)
    (node,) = Network(stream.build_model(METHOD, {}), METHOD, 1, None).nodes
    estimate = node.learn(stream.batch, 10.0).estimate
    np.testing.assert_allclose(estimate.probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(estimate.probabilities.argmax(axis=1), estimate.values)
    assert own_figures(node) == (100, 100)


@pytest.mark.parametrize("standardise", [True, False])
def test_wild_values_do_no_lasting_harm(standardise):
    stream = ripple(800, raw_units=standardise)
    inputs, labels = stream.batch.inputs, stream.batch.labels
    inputs[10], inputs[20], labels[30], labels[100] = 1e308, np.nan, 1e150, -1e150
    result = simulate(stream, METHOD, {"standardise": standardise})
    assert np.abs(result.values).max() < 1000
    assert np.mean((result.values - labels)[400:] ** 2) < 0.25 * labels[400:].var()


def test_a_new_node_reports_equal_kernel_weights():
    (node,) = fleet(1, None).nodes
    assert [gauge.value for gauge in node.learner.gauges()] == [1 / 3] * 3


def test_a_step_far_too_large_stays_finite():
    result = simulate(ripple(400), METHOD, {"step": 1e4, "ridge": 1, "decay": 0}, "fusion")
    assert np.isfinite(result.values).all()


def test_gradients_gathered_before_an_acknowledgement_make_one_step():
    stream = ripple(601, nodes=2)
    held, batched = fleet(2, "mesh", levels=0), fleet(2, "mesh", levels=0)
    node = held.nodes[0]
    node.learn(stream.batch, held.now)
    assert own_figures(node) == (1, 1)
    first_step = node.replica.published().vector
    held.run_for(0.1)
    assert own_figures(node) == (601, 2)

    # Each row's own step, from the same model, had it been the only one held back.
    twin = batched.nodes[0]
    twin.learn(stream.batch[:1], batched.now)
    twin.predict(stream.batch.inputs[:0])
    steps = []
    for row in range(1, 601):
        twin.learner.learn(stream.batch.inputs[[row]], stream.batch.labels[[row]])
        steps.append(twin.learner.propose(twin.replica.published(), False).codes)
    second_step = node.replica.published().vector - first_step
    np.testing.assert_allclose(second_step, np.mean(steps, axis=0), atol=1)


def test_it_learns_on_a_ring_whose_links_lag():
    stream, network = ripple(3000, nodes=20), fleet(20, "ring")
    squared_errors = []
    for start in range(0, 3000, 20):
        for index, node in enumerate(network.nodes):
            row = stream.batch[start + index : start + index + 1]
            squared_errors.append((node.learn(row, network.now).estimate.values - row.labels) ** 2)
        # An update moves one hop for each sample, so the far side's are ten samples old.
        frames = [
            (*network._far_ends[link], node.replica.next_frame(link, network.now))
            for node in network.nodes
            for link in list(node.replica.ready)
        ]
        for receiver, link, frame in frames:
            if frame is not None:
                receiver.replica.receive(link, frame, network.now)
    assert np.mean(squared_errors[1500:]) < 0.2 * stream.batch.labels.var()


def test_a_fleet_larger_than_its_model_file_says_does_not_diverge():
    assert late_error(simulate(ripple(1200, nodes=20), METHOD, {"nodes": 2}, "fusion")) < 0.3


def test_a_late_joiner_takes_steps_as_small_as_the_rest():
    stream, network = ripple(200), fleet(2, "mesh", levels=0, decay=1)
    veteran, newcomer = network.nodes
    for row in range(199):
        veteran.learn(stream.batch[row : row + 1], network.now)
        network.run_for(0.1)
    before = veteran.replica.published().vector
    for node in network.nodes:
        node.learn(stream.batch[199:], network.now)
    step = veteran.replica.published().vector - before
    assert step.any()
    np.testing.assert_array_equal(newcomer.replica.published().vector, step)


def test_the_centres_rounding_errors_do_not_add_up():
    networks = []
    simulate(
        ripple(800), METHOD, {"levels": 2}, "fusion", after_round=lambda _, n: networks.append(n)
    )
    *nodes, centre = networks[-1].members
    exact = centre.pooling.pool(tuple(node.replica.published() for node in nodes))
    published = centre.pooling.read_total(centre.replica.published())
    assert (
        0 < np.linalg.norm(published.thetas - exact.thetas) < 0.005 * np.linalg.norm(exact.thetas)
    )
    np.testing.assert_array_equal(published.weights, exact.weights)
    assert len({node.replica.shared_digest() for node in nodes}) == 1


@pytest.mark.parametrize("sign", [-1, 1])
def test_contributions_at_the_ledgers_limit_give_a_finite_model(sign):
    (node,) = fleet(1, None).nodes
    pooling, layout = node.pooling, node.pooling.layout
    figures = tuple(sign * MAX_MAGNITUDE * each for each in (1, 1, 1, -1, 0))
    extremes = (Contribution(figures, np.full(layout.size, sign * MAX_MAGNITUDE)),) * 3
    totals, empty = pooling.total_layout, pooling.total_layout.empty
    total = totals.apply(empty, totals.encode(1, empty, pooling.summarise(extremes, empty)))
    for shared in pooling.pool(extremes), pooling.read_total(total):
        node.learner.follow(shared)
        batch = ripple(1).batch
        assert np.isfinite(node.learner.learn(batch.inputs, batch.labels).values).all()
        full = Contribution(
            (0, 0, *[LARGEST_SUM] * 3), np.full(layout.size, -sign * LARGEST_SUM * 2)
        )
        layout.apply(full, layout.encode(2, full, node.learner.propose(full, False)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "hinge"}, "hinge loss is for classification"),
        ({"bandwidths": "1,0"}, "bandwidths"),
        ({"bandwidths": "nan"}, "bandwidths"),
        ({"step": "inf"}, "step"),
        ({"levels": -1}, "levels"),
    ],
)
def test_a_bad_setting_is_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        ripple(20).build_model(METHOD, options)


def test_a_model_too_large_to_send_is_refused():
    with pytest.raises(InputError, match="fewer frequencies"):
        ripple(20, 8).build_model(METHOD, {"frequencies": 2048, "bandwidths": "1,2,3,4,5"})
