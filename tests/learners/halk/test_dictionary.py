"""KOMP, against a direct least-squares refit."""

import numpy as np
import pytest

from kernelmesh.learners.halk.dictionary import JITTER, Dictionary


def gram(left, right, bandwidth=1.0):
    return np.exp(-((left[:, None] - right[None]) ** 2).sum(axis=2) / (2 * bandwidth**2))


def distance(atoms, weights, other_atoms, other_weights):
    """Between two functions, in kernel norm."""
    points, gaps = np.vstack([atoms, other_atoms]), np.concatenate([weights, -other_weights])
    return max(gaps @ gram(points, points) @ gaps, 0) ** 0.5


def prune_by_refitting(atoms, weights, budget, capacity):
    """Try dropping each atom, with a fresh solve for each, and drop the best while that fits."""
    kernel = gram(atoms, atoms) + JITTER * np.eye(len(atoms))
    kept, fitted = list(range(len(atoms))), weights
    while kept:
        trials = []
        for dropped in kept:
            rest = [atom for atom in kept if atom != dropped]
            refit = np.linalg.solve(kernel[np.ix_(rest, rest)], kernel[rest] @ weights)
            gap = weights.copy()
            gap[rest] -= refit
            trials.append((gap @ kernel @ gap, rest, refit))
        error, rest, refit = min(trials, key=lambda trial: trial[0])
        if error > budget**2 and len(kept) <= capacity:
            break
        kept, fitted = rest, refit
    return atoms[kept], fitted


def steps(function, count, width, seed=0):
    """Gradient steps toward a wavy surface. Yields each with the function it gives unpruned."""
    rng = np.random.default_rng(seed)
    for point in rng.uniform(-2, 2, (count, width)):
        weight = 0.5 * (np.sin(2 * point).sum() + rng.normal(0, 0.3) - function(point[None]).item())
        yield point, weight, np.vstack([function.atoms, point]), np.append(function.weights, weight)


@pytest.mark.parametrize(("budget", "capacity"), [(0.05, 100), (0.3, 100), (0.01, 8), (9.0, 100)])
def test_pruning_matches_a_direct_refit(budget, capacity):
    function = Dictionary(2, 1.0, capacity)
    for point, weight, atoms, weights in steps(function, 150, 2):
        function.add(point, weight, budget)
        expected_atoms, expected_weights = prune_by_refitting(atoms, weights, budget, capacity)
        assert sorted(map(tuple, function.atoms)) == sorted(map(tuple, expected_atoms))
        assert distance(function.atoms, function.weights, expected_atoms, expected_weights) < 1e-5


@pytest.mark.parametrize(("width", "budget"), [(1, 0.003), (2, 0.003), (2, 0.1), (3, 0.1)])
def test_every_step_of_a_long_stream_stays_within_the_budget(width, budget):
    function, moves = Dictionary(width, 1.0, 1000), []
    for point, weight, atoms, weights in steps(function, 1500, width):
        function.add(point, weight, budget)
        moves.append(distance(function.atoms, function.weights, atoms, weights))
    assert budget / 2 < max(moves) <= budget * 1.001
    assert len(function) < 150


def test_with_no_budget_crowded_points_stay_accurate():
    function = Dictionary(1, 1.0, 50)
    for point, weight, atoms, weights in steps(function, 3000, 1):
        function.add(point, weight, 0.0)
        moved = distance(function.atoms, function.weights, atoms, weights)
        assert moved <= 2 * JITTER**0.5 * abs(weight) + 1e-6


def test_a_repeated_point_takes_no_new_atom_even_far_from_the_origin():
    function, point = Dictionary(2, 1.0, 50), np.array([7e8, -3e8])
    for _ in range(10):
        function.add(point, 0.5, 0.0)
    assert function.weights == pytest.approx([5.0], rel=1e-5)
