"""How long members wait before they ask or answer, so that only the first need do so.

Where a frame is slow to be heard, as on Wi-Fi or among busy machines, many speak before they hear
the first. Each then hears its own words from the others, and waits longer in future, as in SRM
(Floyd and others, 1997).
"""

from collections import deque

# Among 20 members, these balance when two or three speak.
_GROWTH, _DECAY = 1.3, 1.05
_REMEMBERED = 32
_MOST_BEATEN = 4  # times, with one record


class Slot:
    def __init__(self, shortest_s: float, longest_s: float) -> None:
        self._seconds = self._shortest_s = shortest_s
        self._longest_s = longest_s
        self._sent: deque[bytes] = deque(maxlen=_REMEMBERED)
        self._beaten: deque[bytes] = deque(maxlen=_REMEMBERED)

    def wait_s(self, slots: float) -> float:
        # Even if it then stays silent, or it would never be first again.
        self._seconds = max(self._seconds / _DECAY, self._shortest_s)
        return self._seconds * slots

    def note_sent(self, record: bytes) -> None:
        self._sent.append(record)

    def note_beaten(self, record: bytes) -> None:
        """Another sent it first. If that recurs, the asker cannot hear that one."""
        self._beaten.append(record)
        if self._beaten.count(record) >= _MOST_BEATEN:
            self._seconds = self._shortest_s

    def note_heard(self, record: bytes) -> None:
        if record in self._sent:
            self._seconds = min(self._seconds * _GROWTH, self._longest_s)
