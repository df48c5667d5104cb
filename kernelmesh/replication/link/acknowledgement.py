"""Waiting for any one link to acknowledge our latest update, at the cost of one extra frame."""

import math

from kernelmesh.replication.ledger.ledger import Version
from kernelmesh.replication.link.link import Link
from kernelmesh.replication.link.links import Links


class Acknowledgement:
    def __init__(self, links: Links, patience_s: float) -> None:
        self.awaited: Version | None = None
        self._links = links
        self._patience_s = patience_s
        self._ask_all_at = math.inf

    @property
    def is_overdue(self) -> bool:
        """Whether every link that carries the update should now ask for an answer."""
        return self.awaited is not None and self._ask_all_at == math.inf

    def expect(self, version: Version, carriers: list[Link]) -> None:
        self.awaited = version
        self._ask_all_at = self._links.call_at(self._links.now + self._patience_s)
        if carriers:
            max(carriers, key=lambda link: link.heard_at).must_ask = True

    def note_held(self, version: Version) -> None:
        if self.awaited and version >= self.awaited:
            self.awaited = None

    def tick(self) -> None:
        links = self._links
        if self.awaited and self._ask_all_at > links.now:
            links.call_at(self._ask_all_at)
        elif self.awaited:
            self._ask_all_at = math.inf
            for link in links:
                if link.own_update[1] >= self.awaited:
                    link.must_ask = True
                    links.wake(link)
