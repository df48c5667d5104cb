"""The field trials and the gate on error and bits, each on one seed."""

from functools import partial

import pytest

from kernelmesh_research.trials import TRIALS
from kernelmesh_research.trials.gate import GATE
from kernelmesh_research.trials.trial import Setting
from tests.support.live_trials import LiveFleet

ON_PROCESSES = (
    "one of two references: code",
    "labels double for a week",
    "two of five, with a centre",
    "the only reference is wiped",
    "one of five shifts",
    "a site moves",
)


def assert_holds(trial, setting):
    checks = list(trial(setting))
    failures = [str(check) for check in checks if not check.holds]
    assert checks
    assert not failures, "; ".join(failures)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TRIALS)
def test_a_trial_gives_its_right_result(name):
    assert_holds(TRIALS[name], Setting())


@pytest.mark.parametrize("name", ON_PROCESSES)
def test_a_trial_gives_its_right_result_between_real_processes(name, fleet):
    assert_holds(TRIALS[name], Setting(start=partial(LiveFleet, fleet)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", GATE)
def test_error_and_bits_have_not_grown(name):
    assert_holds(GATE[name], Setting())
