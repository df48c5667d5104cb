import numpy as np
import pytest

from kernelmesh.wire.qsgd import quantize, variance_factor
from kernelmesh.wire.update import Layout

DRAWS = 4000
SIZE = 40
VECTORS = {
    "dense": np.random.default_rng(0).normal(size=SIZE) * 1e5,
    "level": np.full(SIZE, -3e4),
    "spiked": np.array([9e5, *[1e3] * (SIZE - 1)]),
}
ROUNDINGS = {"exact": None, "sendable": Layout(0, (), step_bits=6).round_step}


@pytest.mark.parametrize("rounding", ROUNDINGS.values(), ids=ROUNDINGS)
@pytest.mark.parametrize("levels", [1, 2, 4, 16])
@pytest.mark.parametrize("vector", VECTORS.values(), ids=VECTORS)
def test_it_is_unbiased_and_within_its_variance_bound(vector, levels, rounding):
    rng = np.random.default_rng(1)
    steps, codes = quantize(
        np.tile(vector, (DRAWS, 1)), levels, rng.random(DRAWS * len(vector)), rounding
    )
    errors = steps[:, None] * codes - vector
    assert np.abs(codes).max() <= levels
    assert (codes * vector >= 0).all()
    # One draw's deviation is at most half a step.
    assert np.abs(errors.mean(axis=0)).max() < 4.5 * steps[0] / 2 / DRAWS**0.5
    assert (errors**2).sum(axis=1).mean() <= variance_factor(SIZE, levels) * (vector @ vector)


def test_each_row_has_its_own_step_and_zero_stays_zero():
    steps, codes = quantize(np.array([[3.0, -4.0], [0, 0]]), 5, np.full(4, 0.9))
    assert steps.tolist() == [1, 0]
    assert codes.tolist() == [[3, -4], [0, 0]]


def test_it_needs_a_level():
    with pytest.raises(ValueError, match="at least 1"):
        quantize(np.ones((1, 2)), 0, np.zeros(2))
