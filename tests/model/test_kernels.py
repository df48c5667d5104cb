import numpy as np

from kernelmesh.draws import Draws
from kernelmesh.learners.consensus.tryout import Tryout
from kernelmesh.model.features import Features, fit_features
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema

ROWS = 600


def held_out_error(inputs, labels):
    schema = Schema(tuple(Input(f"x{at}") for at in range(inputs.shape[1])), "y")
    features = Features(schema, fit_features(schema, inputs, Draws(0)))
    return Tryout(schema, Batch(inputs, labels)).held_out_errors(features).mean()


def gain_from_levels(levels, others, labels):
    """The error with the levels blurred too slightly to matter, over that with them exact."""
    blurred = levels + np.random.default_rng(1).normal(0, 1e-3, levels.shape)
    without, exact = (held_out_error(np.hstack([x, others]), labels) for x in (blurred, levels))
    return without / exact


def test_a_target_may_jump_from_one_hour_or_weekday_to_the_next():
    rng = np.random.default_rng(0)
    clock, weather = rng.integers((24, 7), size=(ROWS, 2)), rng.normal(size=(ROWS, 2))
    is_open = (clock[:, 0] >= 9) & (clock[:, 0] < 17) & (clock[:, 1] < 5)
    assert gain_from_levels(clock, weather, is_open + 0.1 * weather[:, 0]) > 1.5


def test_levels_that_mean_nothing_cost_little_among_many_inputs():
    rng = np.random.default_rng(0)
    levels, others = rng.integers(17, size=(ROWS, 2)), rng.normal(size=(ROWS, 60))
    assert gain_from_levels(levels, others, others.sum(axis=1) + rng.normal(0, 2, ROWS)) > 0.97
