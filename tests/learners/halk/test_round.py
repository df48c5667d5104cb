"""Whole simulated fleets: against the published round, and against the published claims."""

from dataclasses import replace

import numpy as np
import pytest

from kernelmesh.learners.halk import METHOD as HALK
from kernelmesh.learners.halk.dictionary import Dictionary
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.sim.simulator import simulate
from kernelmesh.sim.stream import deal
from kernelmesh_research.baselines.gppm import METHOD as GPPM

SPACING_DEGREES = 4.0
SPACING_KM = 6371 * np.radians(SPACING_DEGREES)  # so two sites each way lie within 1000 km
PLAIN = {"scale_inputs": False, "scale_labels": False, "bandwidth": 0.7, "decay": 0}


def field(nodes, rounds, noise, shift, classes=(), seed=0):
    """Sites along the equator, each seeing a wave that is `shift` further on than the last's."""
    rng = np.random.default_rng(seed)
    sites = np.arange(nodes * rounds) % nodes
    inputs = rng.uniform(-2, 2, len(sites)).astype(np.float32).astype(float)
    truth = np.sin(1.5 * inputs + shift * sites)
    labels = truth + rng.normal(0, noise, len(sites))
    batch = Batch(inputs[:, None], 1.0 * (labels > 0) if classes else labels)
    stream = deal(Schema((Input("x"),), "y", classes), batch, sites=sites)
    positions = tuple((0.0, SPACING_DEGREES * site) for site in range(nodes))
    return replace(stream, positions=positions), truth


def transcribe(stream, step, ridge, budget, pull):
    """The round as printed, with no links: all ask, all answer, and then all step."""
    nodes, served = range(stream.nodes), []
    functions = [Dictionary(1, 0.7, 200) for _ in nodes]
    for start in range(0, len(stream.batch), stream.nodes):
        rows = stream.batch[start : start + stream.nodes]
        values = np.array([function(rows.inputs) for function in functions])  # f_j(x_i) at [j, i]
        for i in nodes:
            value, label = values[i, i], rows.labels[i]
            if stream.schema.classes:
                sign = 2 * label - 1
                slope = -sign / (1 + np.exp(sign * value))
            else:
                slope = 2 * (value - label)
            near = [j for j in nodes if 0 < abs(i - j) * SPACING_KM <= 1000]
            slope += sum(pull(i, j, value - values[j, i], start // stream.nodes) for j in near)
            functions[i].weights *= 1 - step * ridge
            functions[i].add(rows.inputs[i], -step * slope, budget)
            served.append(float(value > 0) if stream.schema.classes else value)
    return np.array(served)


@pytest.mark.parametrize("classes", [(), ("no", "yes")])
def test_halk_in_lock_step_is_the_published_round(classes):
    stream, _ = field(5, 80, 0.3, 0.5, classes)
    step, delta, nu, duals = 0.1, 0.5, 0.01, np.zeros((5, 5))

    def pull(i, j, gap, _):
        dual, gamma = duals[i, j], 0.2 * np.exp(-abs(i - j) * SPACING_KM / 1000)
        duals[i, j] = max(0, (1 - delta * step**2) * dual + step * (abs(gap) - gamma + nu))
        return dual * np.sign(gap)

    options = {"step": step, "ridge": 0.01, "parsimony": 0.4, "dual_ridge": delta, "margin": nu}
    options |= {"tolerance": 0.2, "tolerance_growth": -1, "max_pull": 1e9}
    expected = transcribe(stream, step, 0.01, 0.4 * step**2, pull)
    assert simulate(stream, HALK, PLAIN | options).values == pytest.approx(expected, abs=1e-5)
    assert np.abs(simulate(stream, HALK, PLAIN | options, None).values - expected).max() > 0.05


def test_gppm_in_lock_step_is_the_published_round():
    stream, _ = field(5, 80, 0.3, 0.5)
    options = {"step": 0.1, "ridge": 0.01, "penalty": 0.1, "penalty_doubling": 20}
    expected = transcribe(
        stream, 0.1, 0.01, 0.04 * 0.1**1.5, lambda i, j, gap, t: 0.1 * 2 ** (t // 20) * gap
    )
    assert simulate(stream, GPPM, PLAIN | options).values == pytest.approx(expected, abs=1e-5)


def test_gppm_reaches_agreement_however_large_its_penalty_grows():
    stream, _ = field(6, 150, 0.1, 0.5)
    options = {"step": 0.1, "penalty": 1e6, "penalty_doubling": 1}

    def spread(topology):
        networks, grid = set(), np.linspace(-2, 2, 20)[:, None]
        everywhere = replace(stream, positions=())
        simulate(everywhere, GPPM, options, topology, after_round=lambda _, n: networks.add(n))
        return np.std([node.predict(grid).values for node in networks.pop().nodes], 0).mean()

    assert spread("mesh") < 0.2 * spread(None)


def test_violation_averages_to_zero_or_below_with_a_bounded_dictionary():
    nodes, rounds, tolerance = 4, 1200, 0.2
    stream, _ = field(nodes, rounds, 0.1, 0.5)
    options = PLAIN | {"step": 0.05, "parsimony": 0.4, "max_pull": 8, "margin": 0.04}
    options |= {"tolerance": tolerance, "tolerance_growth": 0}
    pairs = [(i, j) for i in range(nodes) for j in range(nodes) if 0 < abs(i - j) <= 2]

    def run(topology):
        excesses, sizes, fleets = [], [], []

        def measure(dealt, network):
            points = stream.batch.inputs[dealt : dealt + nodes]  # those that come next
            if len(points):
                values = [node.predict(points).values for node in network.nodes]
                excesses.append([abs(values[i][i] - values[j][i]) - tolerance for i, j in pairs])
                sizes.append(max(len(node.learner.function) for node in network.nodes))
                fleets[:] = [network]

        simulate(stream, HALK, options, topology, after_round=measure)
        averages = np.cumsum(excesses, axis=0) / np.arange(1, rounds)[:, None]
        return averages.max(axis=1), sizes, fleets[0]

    worst, sizes, network = run("mesh")
    assert worst.max() > 0.05
    assert worst[-1] <= 0
    assert run(None)[0][-1] > 0.3
    assert max(sizes[rounds // 2 :]) <= max(sizes[: rounds // 2]) + 1 <= 20
    gauges = [{g.name: g.value for g in node.learner.gauges()} for node in network.nodes]
    assert max(g["constraint_violation"] for g in gauges) == pytest.approx(worst[-1], abs=0.01)


def test_halk_beats_one_shared_function_and_nodes_alone_each_at_its_best_step():
    stream, truth = field(16, 150, 1.0, 0.15)
    pooled = replace(stream, owners=0 * stream.owners, nodes=1, positions=())

    def least_error(stream, topology, steps):
        runs = (simulate(stream, HALK, {"step": step}, topology).values for step in steps)
        errors = [np.mean((values - truth)[len(truth) // 2 :] ** 2) for values in runs]
        assert 0 < np.argmin(errors) < len(steps) - 1, "the best step may lie off the grid"
        return min(errors)

    halk = least_error(stream, "mesh", [0.1, 0.14, 0.2])
    assert halk < 0.9 * least_error(stream, None, [0.05, 0.1, 0.14, 0.2, 0.4])
    assert halk < 0.5 * least_error(pooled, None, [0.002, 0.02, 0.2])
