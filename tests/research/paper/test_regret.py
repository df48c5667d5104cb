import numpy as np
import pytest

from kernelmesh_research.paper.regret import measure_regret
from tests.support.streams import ripple

STREAM = ripple(16_000, raw_units=False)
KERNELS = {"standardise": False, "frequencies": 10, "bandwidths": "0.3,0.7,2"}


def growth(regret):
    """The power of the round that regret grows as, past the first eighth of the stream."""
    late = regret.rounds > regret.rounds[-1] / 8
    return np.polyfit(np.log(regret.rounds[late]), np.log(regret.regrets[late]), 1)[0]


@pytest.mark.parametrize("levels", [0, 2])
def test_regret_grows_sublinearly_with_a_decaying_step(levels):
    regret = measure_regret(STREAM, KERNELS | {"levels": levels, "step": 0.8, "decay": 0.5})
    assert regret.regrets.min() > 0
    assert growth(regret) < 0.6


def test_regret_grows_linearly_with_a_large_constant_step():
    assert growth(measure_regret(STREAM, KERNELS | {"levels": 1, "step": 0.9, "decay": 0})) > 0.75


@pytest.mark.parametrize("levels", [0, 2])
def test_regret_stays_under_its_bound(levels):
    regret = measure_regret(STREAM, KERNELS | {"levels": levels, "step": 0.02, "decay": 0})
    assert (regret.regrets < regret.bounds).all()
    assert regret.regrets[-1] > 0.02 * regret.bounds[-1]
