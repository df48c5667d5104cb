"""Lengths of time as people type them: 90s, 15min, 24h, 7d."""

import re

from kernelmesh.errors import InputError
from kernelmesh.schema.values import show

_UNIT_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "min": 60, "m": 60, "s": 1, "ms": 0.001}
_PART = re.compile(r"(\d{1,12}(?:\.\d+)?) ?(min|ms|[wdhms]) ?")


def parse_duration(text: str) -> float:
    """In seconds. Parts add up, as in 1h30min. A bare number is refused, since it has no unit."""
    if not re.fullmatch(f"(?:{_PART.pattern})+", text.strip()):
        raise InputError(f"{show(text)} is not a duration such as 90s, 15min, 24h, 7d or 2w")
    return sum(float(count) * _UNIT_SECONDS[unit] for count, unit in _PART.findall(text))
