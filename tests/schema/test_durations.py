import pytest

from kernelmesh.errors import InputError
from kernelmesh.schema.durations import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("24h", 86400),
        ("15min", 900),
        ("15 m", 900),
        ("7d", 604800),
        ("1.5h", 5400),
        ("1h30s", 3630),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "24", "h", "-1h", "1M", "1 month", "1h,2h"])
def test_what_is_not_a_duration(text):
    with pytest.raises(InputError, match="not a duration"):
        parse_duration(text)
