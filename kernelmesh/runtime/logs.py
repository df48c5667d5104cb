"""Logging that stays quiet when the same thing goes wrong again and again."""

import logging
import time

_REPEAT_S = 600.0
_MAX_TOPICS = 256


def configure_logging(level: str) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    for package in ("kernelmesh", "kernelmesh_node", "kernelmesh_fusion"):
        logging.getLogger(package).setLevel(level.upper())


class Complaints:
    """Warns about each topic at most once in ten minutes, and about a bounded number of topics."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._said_at: dict[str, float] = {}  # oldest first

    def warn(self, topic: str, message: str) -> None:
        now = time.monotonic()
        while (
            self._said_at and now - self._said_at[oldest := next(iter(self._said_at))] > _REPEAT_S
        ):
            del self._said_at[oldest]
        if topic not in self._said_at and len(self._said_at) < _MAX_TOPICS:
            self._said_at[topic] = now
            self._log.warning("%s", "".join(filter(str.isprintable, message)))
