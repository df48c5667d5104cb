"""Which link each origin's updates are taken from, on a graph of peers.

A link carries every origin until it is muted. A node takes an origin from the origin itself if it
can, or else from the first link to bring news of it, and mutes the others. A node that loses its
source unmutes every link and says so, which makes those who relied on it do the same.

A newcomer, which holds nothing yet, puts its mutes off until updates begin, so that they can share
a message with its first. Its peers hold back what they would relay: see `newcomers`.
"""

from kernelmesh.replication.ledger.ledger import Ledger
from kernelmesh.replication.link.link import Link
from kernelmesh.replication.link.links import Links


class Routes:
    def __init__(self, ledger: Ledger, links: Links, announce_s: float) -> None:
        self.sources: dict[str, Link] = {}
        self._ledger = ledger
        self._links = links
        self._announce_s = announce_s
        self._has_put_off = False

    def link_up(self, link: Link) -> None:
        # Sources may have come and gone since our Hello was sent.
        self.set_mutes(link)
        self._announce(link)
        if link.incarnation < self._ledger.version(link.name).incarnation:
            return
        self.sources[link.name] = link
        link.mutes.set(link.name, None)
        # Waiting for duplicates would flood a full mesh with its first updates.
        for other in self._links:
            if other is not link and other.mutes.set(link.name, link.incarnation):
                self._announce(other)

    def set_mutes(self, link: Link) -> None:
        """Mute exactly the origins that have another source."""
        for origin in list(link.mutes.streams):
            if origin not in self.sources:
                link.mutes.set(origin, None)
        for origin, source in self.sources.items():
            if source is not link:
                held = self._ledger.version(origin).incarnation
                link.mutes.set(origin, source.incarnation if source.name == origin else held)

    def link_down(self, link: Link) -> None:
        for origin in [origin for origin, source in self.sources.items() if source is link]:
            self.lose(origin, link)

    def lose(self, origin: str, link: Link) -> None:
        if self.sources.get(origin) is not link:
            return
        del self.sources[origin]
        for other in self._links:
            other.mutes.set(origin, None)
            other.lost.add(origin)
            self._links.wake(other)

    def update_came(self, link: Link, origin: str, incarnation: int, news: bool, new: bool) -> None:
        """`news`: the update changed the ledger. `new`: it began a new incarnation."""
        if self._has_put_off:
            self._announce_put_off()
        source = self.sources.get(origin)
        if source is link:
            return
        is_direct = source and source.name == origin and source.incarnation >= incarnation
        if not is_direct and (link.name == origin or (news and (new or source is None))):
            self.sources[origin] = link
            changed = link.mutes.set(origin, None)
        else:
            changed = source is not None and (
                link.mutes.set(origin, incarnation) or link.mutes.spell_out()
            )
        if changed:
            self._links.wake(link)

    def _announce(self, link: Link) -> None:
        if link.mutes.are_put_off or not (link.introduced or self._ledger.entries):
            self._has_put_off = True
        else:
            self._links.wake_after_lull(link, self._announce_s)

    def _announce_put_off(self) -> None:
        """Updates have begun. Ours may soon carry the mutes, but peers wait only so long."""
        self._has_put_off = False
        for link in self._links:
            if link.mutes.are_put_off:
                self._links.wake_later(link, self._announce_s / 2)
