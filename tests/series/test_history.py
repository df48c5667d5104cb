import numpy as np
import pytest

from kernelmesh import stored
from kernelmesh.series.history import History

HOUR = 3600.0
START = 1_700_000_000.0
NAN = np.nan


def fed(readings, step=HOUR, depth=400):
    history = History.empty((1, depth), (0, 1))
    placements = [history.add(START + hours * HOUR, [value], step) for hours, value in readings]
    return history, placements


def newest(history, count):
    return history.window.targets[0, :count][::-1]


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


@pytest.mark.parametrize("offsets", [[0], [0, 0.1, 0.2]])
def test_a_resent_spell_changes_nothing_and_labels_nothing(offsets):
    readings = [(hour + part, (hour + part) ** 2) for hour in range(20) for part in offsets]
    history, placements = fed(readings + readings[5 : -len(offsets)])
    np.testing.assert_array_equal(history.window.targets, fed(readings)[0].window.targets)
    assert not any(each.completed for each in placements[len(readings) :])


@pytest.mark.parametrize("jump", [-8, -4e5, 4e5])
def test_history_runs_on_when_the_clock_is_set(jump):
    history, _ = fed([(hour + jump * (hour >= 10), hour) for hour in range(15)])
    np.testing.assert_array_equal(newest(history, 15), [*range(10), NAN, NAN, 12, 13, 14])


@pytest.mark.parametrize("jump", [-8, -4e5, 2000, 4e5])
def test_a_clock_that_is_wrong_for_a_while_leaves_only_a_gap(jump):
    hours = [*range(10), *range(12, 20)]  # the device was off for two hours
    history, _ = fed([(hour + jump * (12 <= hour < 17), hour) for hour in hours[:-1]])
    history = stored.decode(stored.encode(history), History)
    history.add(START + 19 * HOUR, [19], HOUR)
    np.testing.assert_array_equal(newest(history, 20), [*range(10), *[NAN] * 7, 17, 18, 19])


def test_a_spell_that_is_sent_again_with_other_values_does_not_shift_the_days():
    readings = [(hour, hour) for hour in range(20)]
    history, _ = fed([*readings, *((hour, -1) for hour in range(5, 12)), (20, 20)])
    assert newest(history, 21).tolist() == [*range(21)]


@pytest.mark.parametrize("minutes", [1, 5, 15])
def test_the_hour_that_summer_time_repeats_is_passed_over(minutes):
    count = 60 // minutes
    hours = [at / count - (at >= 2 * count) for at in range(4 * count)]
    history, _ = fed(zip(hours, range(4 * count), strict=True), 60 * minutes)
    expected = [NAN, *range(2 * count), *range(3 * count, 4 * count)]
    np.testing.assert_array_equal(newest(history, len(expected)), expected)


def test_a_long_outage_keeps_the_time_of_day():
    history, _ = fed([(0, 1), (300, 2), (301, 3), (302, 4)])
    assert history.window.targets[0, [0, 302]].tolist() == [4, 1]


def test_each_step_becomes_a_label_once_when_it_is_complete():
    _, placements = fed([(0, 1), (0.2, 2), (1, 2), (4, 3), (2, 5), (2, 5)])
    labels = [each.completed and each.completed.targets[0, 0] for each in placements[1:]]
    assert labels == [None, 1.5, 2, 5, None]


def test_a_late_reading_sees_nothing_that_came_after_its_time():
    _, placements = fed([(0, 1), (2, 3), (3, 4), (1, 2)])
    np.testing.assert_array_equal(placements[-1].origin.targets[0, :3], [2, 1, NAN])


def test_it_is_stored_whole():
    history, _ = fed([(0, 1), (1, 2), (1.1, 4)])
    restored = stored.decode(stored.encode(history), History)
    restored.add(START + 1.2 * HOUR, [6], HOUR)
    assert newest(restored, 2).tolist() == [1, 4]
