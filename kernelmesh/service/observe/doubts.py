"""Counts the warnings on a node's answers, and notices when an input keeps earning one."""

import time
from collections import Counter, deque
from itertools import chain

from kernelmesh.learners.base import Doubt, Estimate
from kernelmesh.service.observe.metrics import Metric

# An odd reading is no problem. One in five of the latest rows is.
_RECENT_ROWS, _FEWEST_ROWS = 25, 5
# Long enough for a sensor that reports by the hour.
_RECENT_S = 3 * 3600


class Doubts:
    def __init__(self) -> None:
        self._counts: Counter[Doubt] = Counter()
        self._recent: deque[tuple[Doubt, ...]] = deque(maxlen=_RECENT_ROWS)
        self._answered_at = 0.0

    def count(self, estimate: Estimate) -> None:
        if estimate.doubts is None:
            self._recent += [()] * min(len(estimate.values), _RECENT_ROWS)
        else:
            self._counts.update(chain.from_iterable(estimate.doubts))
            self._recent.extend(estimate.doubts[-_RECENT_ROWS:])
        self._answered_at = time.monotonic()

    def problem(self) -> str:
        if time.monotonic() - self._answered_at > _RECENT_S:
            return ""
        recent = Counter(chain.from_iterable(self._recent)).most_common()
        texts = [str(doubt) for doubt, rows in recent if doubt.input and rows >= _FEWEST_ROWS]
        more = f" (and {len(texts) - 5:,} more warnings)" if len(texts) > 5 else ""
        found = ", and ".join(texts[:5]) + more
        return found and f"in recent rows, {found}; check the sensor and how it is read"

    def metric(self) -> Metric:
        series: dict[tuple[str, ...], float] = {(*each,): n for each, n in self._counts.items()}
        return Metric("warnings", "Answers that carried a warning.", True, Doubt._fields, series)
