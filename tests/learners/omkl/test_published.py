"""Lock-step OMKL, through the ledger and the links, against the paper's equations written out."""

import math

import numpy as np
import pytest

from kernelmesh.learners.omkl import METHOD
from kernelmesh.learners.omkl.pooling import UNITS_PER_GRADIENT
from kernelmesh.sim.simulator import simulate
from tests.support.streams import ripple

J, D, LAMBDA = 4, 6, 0.01
PAPER = {"standardise": False, "frequencies": D, "bandwidths": "0.2,0.7,4", "ridge": LAMBDA}


def transcription(stream, frequencies, eta, batch=1, quantizer=lambda t, node, p, g: g):
    """Returns each row's score, and the final kernel weights. `eta` takes the round from 1."""
    kernels = range(len(frequencies))
    theta = [np.zeros(2 * D) for _ in kernels]
    w = [1 / len(kernels) for _ in kernels]
    rows = list(zip(stream.batch.inputs, stream.batch.labels, strict=True))
    scores = []
    for t, start in enumerate(range(0, len(rows), J * batch), 1):
        losses, gradients = [[] for _ in kernels], [[] for _ in kernels]
        for node, (x, y) in enumerate(rows[start : start + J * batch]):
            z = [np.append(np.sin(x @ v), np.cos(x @ v)) / math.sqrt(D) for v in frequencies]
            f = [theta[p] @ z[p] for p in kernels]
            scores.append(sum(w[p] * f[p] for p in kernels) / sum(w))
            for p in kernels:
                if stream.schema.classes:
                    sign = 2 * y - 1
                    cost = math.log(1 + math.exp(-sign * f[p]))
                    slope = -sign / (1 + math.exp(sign * f[p]))
                else:
                    cost, slope = (f[p] - y) ** 2, 2 * (f[p] - y)
                losses[p].append(cost + LAMBDA * theta[p] @ theta[p])
                gradients[p].append(quantizer(t, node, p, slope * z[p] + 2 * LAMBDA * theta[p]))
        for p in kernels:
            theta[p] = theta[p] - eta(t) * np.mean(gradients[p], axis=0)
            w[p] *= math.exp(-eta(t) * np.mean(losses[p]))
    return np.array(scores), np.array(w) / sum(w)


def run_fleet(stream, options, topology="mesh"):
    """Returns the result, the first node, and every origin's contribution after each round."""
    history, nodes = [], []

    def watch(dealt, network):
        nodes[:] = network.nodes
        history.append([node.replica.published().vector for node in nodes])

    result = simulate(stream, METHOD, PAPER | options, topology, after_round=watch)
    nodes[0].predict(stream.batch.inputs[:0])
    return result, nodes[0], np.array(history)


@pytest.mark.parametrize("topology", ["mesh", "ring", "fusion"])
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(("classes", "step", "decay"), [(0, 0.4, 0), (0, 0.9, 1), (2, 5, 0.5)])
def test_unquantized_it_is_the_published_algorithm(classes, step, decay, batch, topology):
    stream = ripple(240, classes, J, raw_units=False)
    options = {"levels": 0, "step": step, "decay": decay, "batch": batch}
    result, node, _ = run_fleet(stream, options, topology)
    frequencies = node.model.arrays["frequencies"]
    scores, weights = transcription(stream, frequencies, lambda t: step / t**decay, batch)
    np.testing.assert_allclose(result.values, scores > 0 if classes else scores, atol=2e-5)
    gauges = node.learner.gauges()
    assert [gauge[:2] for gauge in gauges] == [("kernel_weight", label) for label in "123"]
    np.testing.assert_allclose([gauge.value for gauge in gauges], weights, atol=1e-4)
    assert np.ptp(weights) > 0.01


@pytest.mark.parametrize("levels", [2, 16])
def test_quantized_it_is_the_published_algorithm_given_the_same_coin_flips(levels):
    stream = ripple(240, 0, J, raw_units=False)
    result, node, history = run_fleet(stream, {"levels": levels, "step": 0.4, "decay": 0})
    sent = np.diff(history, axis=0, prepend=0).reshape(-1, J, 3, 2 * D) / UNITS_PER_GRADIENT

    def as_the_fleet_drew_it(t, node, p, g):
        drawn, level = sent[t - 1, node, p], np.linalg.norm(g) / levels
        # The level that is sent is up to 1.6% coarser.
        assert np.abs(drawn - g).max() <= 1.02 * level + 1e-6
        np.testing.assert_allclose(drawn, np.rint(drawn / level) * level, rtol=0.02, atol=2e-6)
        return drawn

    frequencies = node.model.arrays["frequencies"]
    scores, _ = transcription(stream, frequencies, lambda t: 0.4, 1, as_the_fleet_drew_it)
    np.testing.assert_allclose(result.values, scores, atol=2e-5)


@pytest.mark.parametrize(
    ("reading", "deviation"), [("sigma", 1 / 4), ("variance", 1 / 2), ("frequency-variance", 2)]
)
def test_each_reading_of_a_bandwidth_draws_its_own_frequencies(reading, deviation):
    options = {"bandwidths": "4", "bandwidths_are": reading, "frequencies": 2000}
    frequencies = ripple(20).build_model(METHOD, options).arrays["frequencies"]
    assert frequencies.std() == pytest.approx(deviation, rel=0.05)
