"""A node's sums, against least squares done the long way."""

import numpy as np
import pytest

from kernelmesh.learners.consensus.evidence import Evidence
from kernelmesh.learners.consensus.foresight import foresee

FEATURES = 20
IDENTITY = np.eye(FEATURES, dtype=np.float32)
ZERO = np.zeros((FEATURES, 2), np.float32)
TRUTH = np.random.default_rng(0).normal(size=ZERO.shape).astype(np.float32)


def samples(rows, noise=1.0, seed=1):
    rng = np.random.default_rng(seed)
    raw = rng.normal(size=(rows, FEATURES)).astype(np.float32)
    return raw, raw @ TRUTH + rng.normal(0, noise, (rows, 2))


def gather(raw, targets, weights, own):
    evidence = Evidence(IDENTITY, 2)
    for start in range(0, len(raw), 300):
        rows = slice(start, start + 300)
        evidence.add(raw[rows].copy(), targets[rows], weights, own - weights)
    return evidence


def ridge(raw, targets):
    raw = raw.astype(float)
    return np.linalg.solve(raw.T @ raw + IDENTITY, raw.T @ targets)


def solution(evidence):
    weights = ZERO
    for _ in range(4):
        pull, _ = evidence.fit(weights)
        weights = weights + evidence.solve(np.ones((FEATURES, 1)), pull - weights, 25)
    return weights


def test_the_loss_and_its_slope_at_the_anchor_are_exact_though_rows_are_bundled():
    raw, targets = samples(6100)
    evidence, errors = gather(raw, targets, TRUTH, TRUTH), targets - raw @ TRUTH
    pull, loss = evidence.fit(TRUTH)
    np.testing.assert_allclose(pull, raw.T @ errors, atol=0.01)
    assert loss == pytest.approx(np.mean(errors**2), rel=1e-5)
    gram = raw[:6000].T @ raw[:6000]
    assert 0.01 < np.linalg.norm(evidence.gram - gram) / np.linalg.norm(gram) < 0.3


@pytest.mark.parametrize("weights", [TRUTH, ZERO], ids=["near", "far"])
@pytest.mark.parametrize("noise", [0.01, 1.0])
def test_bundling_adds_under_a_hundredth_to_the_loss_wherever_the_shared_model_is(weights, noise):
    raw, targets = samples(6000, noise)
    exact = ridge(raw, targets)
    found = solution(gather(raw, targets, weights, TRUTH))
    assert np.mean((raw @ (found - exact)) ** 2) < 0.01 * noise**2


def test_bundling_keeps_the_curvature_of_a_direction_that_one_row_has():
    raw, targets = samples(6000)
    raw[:, 0] = 0.0
    raw[5000, 0] = 3.0
    assert gather(raw, raw @ TRUTH + targets / 9, TRUTH, TRUTH).gram[0, 0] == pytest.approx(9.0)


def test_bundling_keeps_the_curvature_of_a_reading_that_repeats():
    raw, targets = samples(6000)
    raw[:, 0] = 0.0
    raw[5000:5008, 0] = 1.0
    assert gather(raw, raw @ TRUTH + targets / 9, TRUTH, TRUTH).gram[0, 0] == pytest.approx(8.0)


@pytest.mark.parametrize("distance", [10, 1e7])
def test_a_spell_of_wild_shared_weights_leaves_no_trace(distance):
    raw, targets = samples(9000)
    evidence = gather(raw[:6000], targets[:6000], TRUTH, TRUTH)
    for start in range(6000, 9000, 300):
        rows = slice(start, start + 300)
        evidence.add(raw[rows].copy(), targets[rows], TRUTH + distance * (start < 8000), ZERO)
    assert np.mean((raw @ (solution(evidence) - ridge(raw, targets))) ** 2) < 0.01


def test_foresight_is_ridge_regression_on_the_rows_before():
    raw, targets = samples(50)
    expected = [raw[row] @ ridge(raw[:row], targets[:row]) for row in range(50)]
    np.testing.assert_allclose(foresee(raw, targets), expected, atol=1e-3)
