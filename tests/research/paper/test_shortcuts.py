"""The two fast ways to run a mesh give what the simulator gives."""

import numpy as np
import pytest

from kernelmesh_research.contenders import method_named, run
from kernelmesh_research.paper.broadcast import broadcast
from kernelmesh_research.paper.fleets import FLEETS
from kernelmesh_research.paper.sets import METHODS
from tests.support.streams import ripple

# Not a whole number of rounds.
ROWS = 203


@pytest.mark.parametrize("name", METHODS)
def test_a_broadcast_has_the_simulators_predictions_and_bits(name):
    stream = ripple(ROWS, nodes=5)
    fast, simulated = broadcast(stream, method_named(name), {}), run(name, stream, {})
    np.testing.assert_allclose(fast.values, simulated.values, rtol=1e-6)
    np.testing.assert_array_equal(fast.bits_so_far, simulated.bits_so_far)
    assert fast.payload_bits == simulated.payload_bits


@pytest.mark.parametrize("classes", [0, 2])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("omkl", {"levels": 0}),
        ("omkl", {"levels": 0, "batch": 3}),
        ("rff-dokl", {}),
        ("rf-admm", {}),
    ],
)
def test_array_fleets_have_the_simulators_predictions(name, options, classes):
    stream, schedules = ripple(ROWS, classes, nodes=5), [(0.3, 0.0), (2.0, 1.0)]
    predictions = FLEETS[name](stream, options, schedules).predictions()
    for (step, decay), values in zip(schedules, predictions, strict=True):
        simulated = run(name, stream, options | {"step": step, "decay": decay})
        np.testing.assert_allclose(values, simulated.values, rtol=1e-5)


def test_quantizing_costs_array_fleets_what_it_costs_the_simulator():
    stream = ripple(1000, nodes=5)
    exact = FLEETS["omkl"](stream, {"levels": 0}).predictions()[0]
    arrays = FLEETS["omkl"](stream, {"levels": 1}).predictions()[0]
    simulated = run("omkl", stream, {"levels": 1}).values
    assert np.std(arrays - exact) == pytest.approx(np.std(simulated - exact), rel=0.35)
