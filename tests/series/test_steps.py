import numpy as np
import pytest

from kernelmesh.errors import InputError
from kernelmesh.schema.batch import Batch
from kernelmesh.series.steps import count_steps, infer_step


def sample(times, sites=()):
    return Batch(np.empty((len(times), 0)), np.zeros(len(times)), (), np.array(times, float), sites)


@pytest.mark.parametrize(
    ("spacing", "horizons", "step"),
    [
        (3600, ("1h", "24h"), 3600),
        (61, ("1h",), 60),
        (420, ("1h",), 600),
        (420, ("15min",), 900),
        (1, ("24h",), 60),
        (86_400, ("7d",), 86_400),
    ],
)
def test_the_step_is_round_and_suits_the_horizons(spacing, horizons, step):
    jitter = np.random.default_rng(0).normal(0, 0.02, 200)
    assert infer_step(sample(spacing * (np.arange(200) + jitter)), horizons) == step


def test_sites_that_take_turns_do_not_shorten_the_step():
    assert infer_step(sample(np.arange(90) * 1200, ("a", "b", "c") * 30)) == 3600


def test_one_time_gives_no_step():
    with pytest.raises(InputError, match="give --step"):
        infer_step(sample([5, 5], ("a", "a")))


@pytest.mark.parametrize(
    ("horizons", "step", "message"),
    [
        (("90min",), 3600, "not one or more whole steps of 1h"),
        (("0h",), 3600, "not one or more whole steps"),
        (("6",), 3600, "not a duration"),
        (("-1h",), 3600, "not a duration"),
        (("24h", "1d"), 3600, "24h and 1d are the same"),
        (("1d",), 1, "86,400 steps of 1s, and the limit is"),
        (("1h",), 0, "the step must be from"),
        (("1h",), np.nan, "the step must be from"),
    ],
)
def test_bad_horizons_and_steps_are_refused(horizons, step, message):
    with pytest.raises(InputError, match=message):
        count_steps(horizons, step)
