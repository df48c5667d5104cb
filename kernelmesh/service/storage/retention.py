"""How much a node keeps of its samples. Days are those for which it has been running."""

from typing import NamedTuple


class Retention(NamedTuple):
    archive_mb: float = 256
    archive_days: float = 400
    waiting_mb: float = 256
    waiting_days: float = 100
