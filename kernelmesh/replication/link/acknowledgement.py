"""Waiting for any one link to acknowledge our latest update, at the cost of one extra frame."""

import math
from collections.abc import Collection

from kernelmesh.replication.ledger.ledger import Version
from kernelmesh.replication.link.link import Agenda, Link


class Acknowledgements:
    def __init__(
        self,
        awaited: dict[int, Version],
        links: Collection[Link],
        agenda: Agenda,
        patience_s: float,
    ) -> None:
        """`awaited` is by stream. Its owner removes an update when it is acknowledged."""
        self._awaited = awaited
        self._links = links
        self._agenda = agenda
        self._patience_s = patience_s
        self._ask_all_at = math.inf

    @property
    def is_overdue(self) -> bool:
        """Whether every link that carries the update should now ask for an answer."""
        return bool(self._awaited) and self._ask_all_at == math.inf

    def expect(self, stream: int, version: Version, now: float) -> None:
        if not self._awaited or self._ask_all_at == math.inf:
            self._ask_all_at = self._agenda.call_at(now + self._patience_s)
        self._awaited[stream] = version
        if self._links:
            max(self._links, key=lambda link: link.heard_at).ask_for_acknowledgement(now)

    def tick(self, now: float) -> None:
        if self._awaited and self._ask_all_at > now:
            self._agenda.call_at(self._ask_all_at)
        elif self._awaited:
            self._ask_all_at = math.inf
            for link in self._links:
                link.ask_for_acknowledgement(now)
