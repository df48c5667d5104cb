"""Which frames a member has heard, so that it reads none twice. It is saved with the ledger."""

from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.replication.datagram.pieces import MAX_PIECES

MOST_SENDERS = 2 * MAX_ORIGINS
# A frame that this many of its sender's have overtaken counts as replayed. The pieces of one
# record go in a burst, and may come in any order.
_WINDOW = MAX_PIECES
_ALL_HEARD = (1 << _WINDOW) - 1


class ReplayFilter:
    def __init__(self) -> None:
        # The latest counter, and a bit i that is set if frame `latest - i` has been heard, or 0 if
        # this process has heard none. By sender and carrier, the longest unused first.
        self._windows: dict[bytes, tuple[int, int]] = {}

    def admit(self, sender: bytes, is_radio: bool, counter: int) -> bool:
        """A bridge numbers its frames apart on each of its two carriers."""
        key = sender + bytes([is_radio])
        latest, window = self._windows.get(key, (-1, 0))
        ahead = counter - latest
        if ahead > 0 and not window:
            window = _ALL_HEARD  # an earlier process may have heard more than it saved
        elif ahead > 0:
            window = (window << min(ahead, _WINDOW) | 1) & _ALL_HEARD
        elif window and -ahead < _WINDOW and not window >> -ahead & 1:
            window |= 1 << -ahead
        else:
            return False
        self._windows.pop(key, None)
        self._windows[key] = max(latest, counter), window
        if len(self._windows) > MOST_SENDERS:
            del self._windows[next(iter(self._windows))]
        return True

    def save(self) -> dict[bytes, int]:
        return {key: latest for key, (latest, _) in self._windows.items()}

    def load(self, saved: dict[bytes, int]) -> None:
        self._windows = {key: (latest, 0) for key, latest in saved.items()}
