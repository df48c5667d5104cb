"""The waits between attempts at something that keeps failing."""

import random


class Backoff:
    """Waits double up to a limit. Each is shortened at random, so that devices fall out of step."""

    def __init__(self, first_s: float, longest_s: float) -> None:
        self._first_s = self._wait_s = first_s
        self._longest_s = longest_s

    def next_wait_s(self) -> float:
        wait_s, self._wait_s = self._wait_s, min(2 * self._wait_s, self._longest_s)
        return wait_s * random.uniform(0.5, 1.0)

    def reset(self) -> None:
        self._wait_s = self._first_s
