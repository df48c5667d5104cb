"""Links to peers that held nothing at their Hello, and so have put off saying what they mute.

Relays wait for such a peer's next frame, or a full mesh would be flooded with its first updates.
"""

import math

from kernelmesh.replication.link.link import Link
from kernelmesh.replication.link.links import Links


class Newcomers:
    def __init__(self, links: Links, patience_s: float) -> None:
        self.awaited: dict[Link, dict[str, None]] = {}  # the origins that wait to be relayed
        self._until: dict[Link, float] = {}
        self._links = links
        self._patience_s = patience_s

    def add(self, link: Link) -> None:
        self.awaited[link] = {}

    def hold_relay(self, link: Link, origin: str) -> None:
        self.awaited[link][origin] = None
        if link not in self._until:
            self._until[link] = self._links.call_at(self._links.now + self._patience_s)

    def remove(self, link: Link) -> list[str]:
        """Returns the origins that were waiting."""
        self._until.pop(link, None)
        return list(self.awaited.pop(link, ()))

    def overdue(self) -> list[Link]:
        """The links that have kept a relay waiting too long. Renews the timer for the others."""
        now = self._links.now
        self._links.call_at(min((at for at in self._until.values() if at > now), default=math.inf))
        return [link for link, at in self._until.items() if at <= now]
