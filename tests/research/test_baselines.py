from dataclasses import replace
from random import Random

import numpy as np
import pytest

from kernelmesh.errors import InputError, PeerError
from kernelmesh.learners.base import NodeContext
from kernelmesh.learners.losses import LOSSES
from kernelmesh.sim.network import Network
from kernelmesh.sim.plots import plot_results
from kernelmesh_research.baselines.rf_admm import implicit_slope
from kernelmesh_research.contenders import method_named, run
from tests.support.streams import late_error, ripple

PLAIN = {"standardise": False, "bandwidth": 0.6, "frequencies": 5, "ridge": 0.05, "decay": 0}


def on_a_path(name, stream, options):
    """Four nodes in a line, so that their degrees differ. Returns them and their predictions."""
    method = method_named(name)
    network = Network(stream.build_model(method, options), method, 4, None)
    for index in range(3):
        network.link(*network.nodes[index : index + 2])
    network.run_for(5)
    values = []
    for turns in stream.rounds(lockstep=True):
        for owner, rows in turns:
            outcome = network.nodes[owner].learn(stream.batch[rows], network.now)
            values.append(outcome.estimate.values.item())
        network.run_for(0.1)
    return network.nodes, np.array(values)


def test_rf_admm_on_fixed_data_reaches_the_ridge_solution():
    stream = ripple(2400, raw_units=False)
    stream = replace(stream, batch=stream.batch[np.arange(2400) % 4])
    nodes, _ = on_a_path("rf-admm", stream, PLAIN | {"step": 1})
    angles = stream.batch.inputs[:4] @ nodes[0].model.arrays["frequencies"][0]
    z = np.hstack([np.sin(angles), np.cos(angles)]) / 5**0.5
    ridge = np.linalg.solve(z.T @ z + 4 * 0.05 * np.eye(10), z.T @ stream.batch.labels[:4])
    for node in nodes:
        np.testing.assert_allclose(node.learner.theta[:, 0], ridge, atol=1e-4)


def test_rf_admm_follows_the_published_equations():
    stream, rho = ripple(80, nodes=5, raw_units=False), 0.5
    options = PLAIN | {"step": 1 / (2 * rho * 2)}
    frequencies = stream.build_model(method_named("rf-admm"), options).arrays["frequencies"][0]
    theta, u = np.zeros((2, 5, 10))
    expected = []
    for rows in np.arange(80).reshape(-1, 5):
        angles, y = stream.batch.inputs[rows] @ frequencies, stream.batch.labels[rows, None]
        z = np.hstack([np.sin(angles), np.cos(angles)]) / 5**0.5
        expected += list(np.vecdot(z, theta))
        r = rho * (2 * theta + np.roll(theta, 1, 0) + np.roll(theta, -1, 0)) - u + 2 * y * z
        a = 2 * 0.05 + 2 * rho * 2
        theta = (r - 2 * z * np.vecdot(z, r)[:, None] / (a + 2)) / a
        u += rho * (2 * theta - np.roll(theta, 1, 0) - np.roll(theta, -1, 0))
    np.testing.assert_allclose(run("rf-admm", stream, options, "ring").values, expected, atol=1e-5)


@pytest.mark.parametrize("reach", [0.01, 1, 500])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_implicit_step_minimises_its_objective(loss, reach):
    scores, targets = np.linspace(-30, 30, 41)[:, None], np.array([-1.0, 1.0])
    best = scores - reach * implicit_slope(loss, scores, targets, reach)

    def objective(values):
        return LOSSES[loss].value(values, targets) + (values - scores) ** 2 / (2 * reach)

    assert (objective(best) < np.minimum(objective(best - 1e-3), objective(best + 1e-3))).all()


def test_rff_dokl_combines_with_metropolis_weights_and_then_adapts():
    stream = ripple(80, raw_units=False)
    nodes, values = on_a_path("rff-dokl", stream, PLAIN | {"step": 0.3})
    arrays = nodes[0].model.arrays
    mixing = np.array([[2, 1, 0, 0], [1, 1, 1, 0], [0, 1, 1, 1], [0, 0, 1, 2]]) / 3
    theta, expected = np.zeros((4, 5)), []
    for rows in np.arange(80).reshape(-1, 4):
        angles = stream.batch.inputs[rows] @ arrays["frequencies"][0] + arrays["phases"]
        z, psi = (2 / 5) ** 0.5 * np.cos(angles), mixing @ theta
        f = np.vecdot(z, psi)
        theta = psi - 0.3 * (2 * (f - stream.batch.labels[rows])[:, None] * z + 2 * 0.05 * psi)
        expected += list(f)
    # In the first round no node has yet heard a degree, and all parameters are zero.
    np.testing.assert_allclose(values, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["rff-dokl", "rf-admm"])
@pytest.mark.parametrize("note", [b"", bytes(7), bytes(2) + b"\xff" * 40, bytes(2) + b"\xff" * 20])
def test_a_malformed_note_is_refused(name, note):
    method = method_named(name)
    model = ripple(20).build_model(method, PLAIN)
    with pytest.raises(PeerError):
        method.learner(model, NodeContext("node", Random(0))).hear("other", note)


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("name", ["rff-dokl", "rf-admm", "local", "pooled"])
def test_the_defaults_learn_in_raw_units(name, classes):
    assert late_error(run(name, ripple(800, classes), {})) < 0.4


@pytest.mark.parametrize(
    ("name", "bits"),
    [
        ("rff-dokl", 16 + 32 * 50),
        ("rf-admm", 16 + 64 * 50),
        ("pooled", 32 * 3),
        ("local", 0),
        ("last-label", 0),
    ],
)
def test_bits_per_sample_are_what_is_sent(name, bits):
    result = run(name, ripple(100), {})
    assert result.summary()["payload_bits_per_sample"] == bits
    assert result.bits_so_far[-1] == 100 * bits


def test_pooled_is_a_ridge_fit_to_every_earlier_row():
    stream, nodes = ripple(700), []
    result = run("pooled", stream, {}, after_round=lambda _, network: nodes.extend(network.nodes))
    features = nodes[0].learner.features(stream.batch.inputs).astype(float)
    centre, prior = result.values[0], np.diag(nodes[0].model.arrays["prior"])
    for row in (1, 2, 333, 698, 699):
        earlier, labels = features[:row], stream.batch.labels[:row]
        weights = np.linalg.solve(earlier.T @ earlier + prior, earlier.T @ (labels - centre))
        assert result.values[row] == pytest.approx(centre + features[row] @ weights, abs=1e-2)


def test_last_label_repeats_each_nodes_own():
    stream = ripple(600)
    values = run("last-label", stream, {}, "fusion").values
    np.testing.assert_array_equal(values[4:], stream.batch.labels[:-4])


def test_an_unknown_method_is_refused_with_the_choices():
    with pytest.raises(InputError, match="choose from consensus, omkl"):
        method_named("exchange")


def test_a_plot_names_its_methods_and_keeps_the_targets_name_as_text(tmp_path):
    stream = ripple(60)
    stream = replace(stream, schema=replace(stream.schema, target=r"cost $\nosuch$"))
    results = [run(name, stream, {}) for name in ("rf-admm", "last-label")]
    plot_results(results, tmp_path / "plot.svg")
    drawn = (tmp_path / "plot.svg").read_text()
    assert all(text in drawn for text in ("rf-admm", "last-label", r"cost $\nosuch$"))
    with pytest.raises(InputError, match=r"end its name in \.png"):
        plot_results(results, tmp_path / "plot.txt")


def test_nodes_alone_keep_the_features_that_they_were_given():
    stream = ripple(1200, nodes=2)
    result = run("local", replace(stream, sample=stream.batch[:8]), {})
    assert late_error(result) < 0.1
