import numpy as np
import pytest

from kernelmesh.learners.losses import LOSSES


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_slope_is_the_derivative_of_the_value(loss):
    scores, targets = np.linspace(-3.3, 3.3, 12)[:, None], np.array([-1.0, 1.0])
    rise = loss.value(scores + 1e-6, targets) - loss.value(scores - 1e-6, targets)
    np.testing.assert_allclose(loss.slope(scores, targets), rise / 2e-6, atol=1e-6)


def test_logistic_loss_does_not_overflow():
    scores, targets = np.array([-1e9, 1e9]), np.ones(2)
    with np.errstate(over="raise"):
        assert LOSSES["logistic"].value(scores, targets).tolist() == [1e9, 0]
        assert LOSSES["logistic"].slope(scores, targets).tolist() == [-1, 0]
