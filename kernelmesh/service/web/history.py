"""What the fleet page draws: the latest points in full, and a day of them thinned out."""

import math
from collections import deque
from collections.abc import Mapping

import msgspec

LATEST_POINTS = 300
_SLOT_S, _DAY_S = 120, 86_400


class History:
    """Points are kept as JSON, which is smaller than their dictionaries and ready to send."""

    def __init__(self) -> None:
        self._latest: deque[msgspec.Raw] = deque(maxlen=LATEST_POINTS)
        self._day: deque[tuple[int, int, msgspec.Raw]] = deque(maxlen=_DAY_S // _SLOT_S + 1)

    def add(self, now: float, point: Mapping[str, object], rank: int = 0) -> None:
        """Of each two minutes, the day keeps the last point of the highest `rank`."""
        encoded, slot = msgspec.Raw(msgspec.json.encode(point)), math.floor(now / _SLOT_S)
        self._latest.append(encoded)
        if self._day and self._day[-1][0] == slot:
            if rank < self._day[-1][1]:
                return
            self._day.pop()
        self._day.append((slot, rank, encoded))

    def points(self, span: str, now: float) -> list[msgspec.Raw]:
        if span != "day":
            return list(self._latest)
        return [point for slot, _, point in self._day if (slot + 1) * _SLOT_S > now - _DAY_S]
