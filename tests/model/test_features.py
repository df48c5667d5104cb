"""Scaling, features and the basis, on the samples that users really give."""

import numpy as np
import pytest

from kernelmesh.draws import Draws
from kernelmesh.model.basis import fit_basis
from kernelmesh.model.features import Features, fit_features
from kernelmesh.model.scaling import CLIP, Scaler, Spread, wander
from kernelmesh.schema.schema import Input, Kind, Schema

pytestmark = pytest.mark.filterwarnings("error")
MIXED = Schema(
    (Input("x"), Input("room", Kind.CATEGORY, ("a", "b", "c")), Input("at", Kind.TIME)), "y"
)
WEEK_S = 7 * 86_400


def numbers(width):
    return Schema(tuple(Input(f"x{index}") for index in range(width)), "y")


def mixed_rows(rows):
    rng = np.random.default_rng(0)
    times = 1.7e9 + 600 * np.arange(rows)
    return np.column_stack([rng.normal(20, 3, rows), rng.integers(3, size=rows), times])


def fitted(schema, sample):
    rng = Draws(0)
    arrays = fit_features(schema, sample, rng)
    features = Features(schema, arrays)
    return features, fit_basis(features, sample, rng)[0]


def test_a_spike_in_the_sample_does_not_set_the_scale():
    column = np.random.default_rng(0).normal(20, 3, 200)
    column[[5, 50]] = 4e8, np.nan
    assert Spread.of(column)[:2] == pytest.approx((20, 3), abs=0.3)


def test_missing_values_lie_at_the_centre_and_extremes_are_clipped():
    scaler = Scaler.fit(MIXED, mixed_rows(100))
    restored = Scaler.from_arrays(MIXED, scaler.arrays())
    columns = restored.standardise(np.array([[np.nan] * 3, [1e308, 1, 0]]))
    assert columns.shape == (2, 1 + 3 + 4)
    assert not columns[0].any()
    assert columns[1, 0] == CLIP
    assert columns[1, 1:4].argmax() == 1


def test_a_time_counts_only_as_time_of_day_and_week():
    features, _ = fitted(MIXED, mixed_rows(100))
    now, next_week, later = features.raw(mixed_rows(1) + np.outer([0, WEEK_S, 9000], [0, 0, 1]))
    np.testing.assert_allclose(now, next_week, atol=1e-4)
    assert np.abs(now - later).max() > 0.1


@pytest.mark.parametrize("counter", [np.arange(100.0), 1.7e12 + 59_987.5 * np.arange(100)])
def test_a_counter_has_no_effect(counter):
    sample = np.column_stack([counter, np.random.default_rng(0).normal(size=100)])
    features, _ = fitted(numbers(2), sample)
    early, late = features.raw(np.array([[counter[0], 0.3], [9 * counter[-1], 0.3]]))
    np.testing.assert_array_equal(early, late)


@pytest.mark.parametrize(("rows", "width"), [(0, 2), (1, 1), (3, 8), (50, 120), (20, 784)])
def test_features_are_finite_and_few_for_any_sample_and_row(rows, width):
    sample = np.random.default_rng(0).normal(size=(rows, width))
    sample[:, 1:2], sample[:, 2:3], sample[:1, 3:4] = 7.0, np.nan, 1.7e308
    features, basis = fitted(numbers(width), sample)
    whitened = features.raw(np.outer([0, np.nan, 1.7e308, -1.7e308], np.ones(width))) @ basis
    assert np.isfinite(whitened).all()
    assert len(basis) <= 650


def test_the_basis_whitens_rows_that_it_has_not_seen():
    rng = np.random.default_rng(0)
    rows = (
        rng.normal(size=(5500, 4)) @ (rng.normal(size=(4, 4)) + 2 * np.eye(4)) * [1, 1e3, 1e-3, 10]
        + 50
    )
    features, basis = fitted(numbers(4), rows[:500])
    whitened = features.raw(rows[500:]) @ basis[:, :30]
    energies = np.linalg.eigvalsh(whitened.T @ whitened / 5000)
    assert 0.4 < energies[0] < energies[-1] < 2


def test_only_a_column_in_time_order_wanders():
    rng = np.random.default_rng(0)
    walk = rng.normal(size=500).cumsum()
    assert wander(np.column_stack([walk, rng.permutation(walk)])).tolist() == [1, 0]


@pytest.mark.parametrize("code", [-200, 65535])
def test_a_common_error_code_does_not_set_the_scale(code):
    column = np.random.default_rng(0).normal(20, 3, 500)
    column[::6] = code
    assert Spread.of(column)[:2] == pytest.approx((20, 3), abs=0.3)
