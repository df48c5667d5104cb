import math
from datetime import UTC, date, datetime

import numpy as np
import pytest

from kernelmesh.schema.values import Choices, UnlistedError, Values

MOMENT = datetime(2026, 3, 14, 21, 26, 53, tzinfo=UTC).timestamp()
MIDNIGHT = datetime(2026, 3, 14, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "value",
    [
        *(None, math.nan, math.inf, 1e39, 10**400, np.float32("nan"), np.finfo(np.float32).max),
        *("", " ", "null", "NaN", "1e999", "-inf", "unavailable", "Unknown", "None", "#DIV/0!"),
        *(-200, -200.0, "-200", " -2e2 ", "err"),
    ],
)
def test_missing_values(value):
    values = Values(["-200,0", "ERR"])
    assert math.isnan(values.number(value))
    assert math.isnan(values.time(value))
    assert math.isnan(Choices(["a", "b"], values, "classes").index(value))


@pytest.mark.parametrize(
    ("value", "number"),
    [(0, 0), ("0", 0), (" 21.5 ", 21.5), ("−3", -3), ("２．７", 2.7), (True, 1), ("FALSE", 0)],
)
def test_numbers(value, number):
    assert Values().number(value) == number


@pytest.mark.parametrize("value", ["warm", "off", "1_2", "1,5", "10²", "21.5 °C", [1], {"a": 1}])
def test_what_is_not_a_number(value):
    with pytest.raises(ValueError, match="is not a"):
        Values().number(value)


@pytest.mark.parametrize(
    "value",
    [
        *("2026-03-14T21:26:53", "2026-03-14 21:26:53.000", "2026/03/14 21:26:53"),
        *("2026-03-14T21:26:53Z", "2026-03-14T21:26:53-08:00", "2026-03-14 21:26:53 CET"),
        *("14/03/2026 21:26:53", "3/14/26 9:26:53 PM", "14.03.2026 21.26.53"),
        *("14 Mar 2026 21:26:53", "March 14, 2026 9:26:53 pm", "14-Mar-26 21:26:53"),
        *("Sat, 14 Mar 2026 21:26:53 +0100", "Sat Mar 14 21:26:53 UTC 2026"),
        *("20260314T212653Z", 20260314212653),
        *(MOMENT, MOMENT * 1e3, MOMENT * 1e6, str(int(MOMENT) * 10**9)),
        *(datetime(2026, 3, 14, 21, 26, 53), np.datetime64("2026-03-14T21:26:53", "ns")),
    ],
)
def test_times_are_read_on_the_wall_clock(value):
    assert Values().time(value) == pytest.approx(MOMENT, abs=1e-3)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        *((day, MIDNIGHT) for day in ("2026-03-14", "14.3.2026", 20260314, date(2026, 3, 14))),
        *(("18.00.00", 64800), ("6:30", 23400), ("12:30 am", 1800), ("12 pm", 43200), (12, 12)),
    ],
)
def test_a_date_or_a_clock_alone(value, seconds):
    assert Values().time(value) == seconds


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("01/02/2026", "day or the month first"),
        ("10.03.24", "date or a time of day"),
        *((bad, "not a time") for bad in ("2026-02-30", "25:00", "09:61", "soon", 1e30, True)),
    ],
)
def test_doubtful_times_are_refused(value, words):
    with pytest.raises(ValueError, match=words):
        Values().time(value)


@pytest.mark.parametrize(
    ("listed", "firsts", "seconds", "strangers"),
    [
        (["false", "true"], [False, "FALSE", 0, "0"], [True, np.True_, "True", 1.0], ["on", 2]),
        (["OFF", "ON"], [False, "off"], [True, " On ", "true"], ["yes", 1]),
        (["0", "1"], [False, 0.0, "0.0"], [True, 1, "1.0"], [-1, "on"]),
        (["-1", "1"], [False, -1.0], [True, "+1"], [0]),
        (["3", "7"], [3, "03"], [7.0], [True, 3.5]),
        (["Küche", "Straße"], ["KU\u0308CHE"], ["STRASSE"], ["Kuche", False]),
        (["a", "A"], ["a"], ["A"], ["b"]),
        (["none", "some"], ["none"], ["SOME"], ["all"]),
    ],
)
def test_classes_match_in_any_spelling(listed, firsts, seconds, strangers):
    choices = Choices(listed, Values(), "classes")
    assert {choices.index(value) for value in firsts} == {0}
    assert {choices.index(value) for value in seconds} == {1}
    for value in strangers:
        with pytest.raises(UnlistedError):
            choices.index(value)


@pytest.mark.parametrize(
    "clock", ["00:00", "21:26:53.1", "21:26:53.123456", "21:26:53.1234567", "23:59:60", "24:00"]
)
def test_an_iso_time_reads_as_any_other_spelling_does(clock):
    assert Values().time(f"2026-03-14T{clock}+01:00") == Values().time(f"2026/03/14 {clock}")
