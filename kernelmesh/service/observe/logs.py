"""Logging that stays quiet when the same thing goes wrong again and again."""

import logging
import time

_REPEAT_S = 600.0
_MAX_TOPICS = 256


def configure_logging(level: str) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    for package in ("kernelmesh", "kernelmesh_node", "kernelmesh_fusion"):
        logging.getLogger(package).setLevel(level.upper())


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


class Complaints:
    """Warns about each topic at most once in ten minutes, and about a bounded number of topics."""

    def __init__(self, log: logging.Logger, level: int = logging.WARNING) -> None:
        self._log = log
        self._level = level
        self._said_at: dict[str, float] = {}  # oldest first

    def warn(self, topic: str, message: str) -> bool:
        """Returns whether the message was logged."""
        now = time.monotonic()
        while (
            self._said_at and now - self._said_at[oldest := next(iter(self._said_at))] > _REPEAT_S
        ):
            del self._said_at[oldest]
        if topic in self._said_at or len(self._said_at) >= _MAX_TOPICS:
            return False
        self._said_at[topic] = now
        self._log.log(self._level, "%s", "".join(filter(str.isprintable, message)))
        return True
