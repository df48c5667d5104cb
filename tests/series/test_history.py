import numpy as np
import pytest

from kernelmesh import stored
from kernelmesh.series.history import History

HOUR = 3600.0
START = 1_700_000_000.0
NAN = np.nan


def fed(readings, depth=400):
    history = History.empty([depth])
    placements = [history.add(START + hours * HOUR, [value], HOUR) for hours, value in readings]
    return history, placements


def newest(history, count):
    return history.tracks[0][:count][::-1]


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        pytest.param([(0, 1), (0.97, 2), (2.04, 3)], [1, 2, 3], id="jitter"),
        pytest.param([(0, 1), (1, 2), (1.2, 4), (1.4, 9)], [1, 5], id="several in a step"),
        pytest.param([(0, 1), (1, 2), (1.2, 4), (1.2, 4)], [1, 3], id="sent twice"),
        pytest.param([(0, 1), (3, 4)], [1, NAN, NAN, 4], id="missing"),
        pytest.param([(0, 1), (1, NAN), (2, 3)], [1, NAN, 3], id="empty value"),
        pytest.param([(0, 1), (3, 4), (1, 2)], [1, 2, NAN, 4], id="late"),
        pytest.param([(0, 1), (1, 2), (1e5, 9), (2, 3)], [1, 2, 3], id="one time far ahead"),
        pytest.param([(0, 1), (1, 2), (-4e5, 9), (2, 3)], [1, 2, 3], id="one time in 1970"),
        pytest.param([(0, 1), (1, 2), (1, 7), (2, 3)], [1, 2, 3], id="end of summer time"),
        pytest.param([(NAN, 1), (NAN, 2)], [1, 2], id="no times"),
    ],
)
def test_readings_are_resampled(readings, expected):
    history, _ = fed(readings)
    np.testing.assert_array_equal(newest(history, len(expected) + 1), [NAN, *expected])


def test_a_resent_spell_changes_nothing_and_labels_nothing():
    readings = [(hour, hour**2) for hour in range(20)]
    history, placements = fed(readings + readings[5:])
    np.testing.assert_array_equal(history.tracks[0], fed(readings)[0].tracks[0])
    assert {each.completed_age for each in placements[20:]} == {None}


@pytest.mark.parametrize("jump", [-8, -4e5, 4e5])
def test_history_runs_on_when_the_clock_is_set(jump):
    history, _ = fed([(hour + jump * (hour >= 10), hour) for hour in range(15)])
    np.testing.assert_array_equal(newest(history, 15), [*range(10), NAN, NAN, 12, 13, 14])


def test_a_long_outage_keeps_the_time_of_day():
    history, _ = fed([(0, 1), (300, 2), (301, 3), (302, 4)])
    assert history.tracks[0][[0, 302]].tolist() == [4, 1]


def test_each_step_becomes_a_label_once_when_it_is_complete():
    _, placements = fed([(0, 1), (0.2, 1), (1, 2), (4, 3), (2, 5), (2, 5)])
    assert [each.completed_age for each in placements[1:]] == [None, 1, 3, 2, None]


def test_a_late_reading_sees_nothing_that_came_after_its_time():
    history, placements = fed([(0, 1), (2, 3), (3, 4), (1, 2)])
    [window] = history.windows(placements[-1].age, [2])
    np.testing.assert_array_equal(window[:3], [2, 1, NAN])


def test_it_is_stored_whole():
    history, _ = fed([(0, 1), (1, 2), (1.1, 4)])
    restored = stored.decode(stored.encode(history), History)
    restored.add(START + 1.2 * HOUR, [6], HOUR)
    assert newest(restored, 2).tolist() == [1, 4]
