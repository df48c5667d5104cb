"""Which link each origin's updates are taken from, on a graph of peers.

A link carries every origin until it is muted. A node takes an origin from the origin itself if it
can, or else from the first link to bring news of it, and mutes the others. A node that loses its
source unmutes every link and says so, which makes those who relied on it do the same.
"""

from collections.abc import Collection

from kernelmesh.replication.ledger.ledger import Ledger
from kernelmesh.replication.ledger.names import FLEET
from kernelmesh.replication.link.link import Link
from kernelmesh.replication.link.outbox import mute_of
from kernelmesh.v1.link_pb2 import Frame


class Routes:
    def __init__(self, ledger: Ledger) -> None:
        self.sources: dict[str, Link] = {}
        self._ledger = ledger
        self._links: dict[Link, None] = {}
        self._audiences: dict[str, tuple[int, list[Link]]] = {}  # by origin: incarnation, links

    def has_no_source(self, origin: str) -> bool:
        is_routed = origin != FLEET and origin not in self._ledger.retired
        return is_routed and origin not in self.sources

    def audience(self, origin: str, incarnation: int) -> Collection[Link]:
        """The links that have not muted an origin. On a full mesh, there are next to none."""
        known, links = self._audiences.get(origin, (0, []))
        if known != incarnation:
            mute = mute_of(origin, incarnation)
            links = [link for link in self._links if not link.outbox.is_muted(mute)]
            self._audiences[origin] = incarnation, links
        return links

    def read_mutes(self, link: Link, frame: Frame) -> None:
        self._audiences.clear()
        link.outbox.read_mutes(frame.muted, frame.unmuted)

    def set_mutes(self, link: Link) -> None:
        """Mute exactly the origins that have another source."""
        held = self._ledger.names
        link.outbox.mute_only(
            {
                origin: source.incarnation if source.name == origin else held[origin]
                for origin, source in self.sources.items()
                if source is not link
            }
        )

    def link_up(self, link: Link, now: float) -> None:
        self._links[link] = None
        self._audiences.clear()
        # Sources may have come and gone since our Hello was sent.
        self.set_mutes(link)
        link.wake_after_lull(now)
        if link.incarnation < self._ledger.names.get(link.name, 0):
            return
        self.sources[link.name] = link
        link.outbox.mute(link.name, None)
        # Waiting for duplicates would flood a full mesh with its first updates.
        for other in self._links:
            if other is not link and other.outbox.mute(link.name, link.incarnation):
                other.wake_after_lull(now)

    def link_down(self, link: Link, now: float) -> None:
        self._links.pop(link, None)
        self._audiences.clear()
        for origin in [origin for origin, source in self.sources.items() if source is link]:
            self.lose(origin, link, now)

    def lose(self, origin: str, link: Link, now: float) -> None:
        if self.sources.get(origin) is not link:
            return
        del self.sources[origin]
        for other in self._links:
            other.outbox.mute(origin, None)
            other.outbox.add_lost(origin)
            other.wake(now)

    def update_came(
        self, link: Link, origin: str, incarnation: int, is_news: bool, is_reborn: bool, now: float
    ) -> None:
        """`is_reborn` says that the update was the first of a higher incarnation."""
        source = self.sources.get(origin)
        if source is link:
            return
        is_direct = source and source.name == origin and source.incarnation >= incarnation
        if not is_direct and (link.name == origin or is_reborn or (is_news and source is None)):
            self.sources[origin] = link
            has_changed = link.outbox.mute(origin, None)
        else:
            has_changed = source is not None and link.outbox.mute(origin, incarnation)
        if has_changed:
            link.wake(now)
