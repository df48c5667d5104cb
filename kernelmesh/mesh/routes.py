"""Which link each origin's updates are taken from, on a graph of peers.

A link carries every origin until it is muted. A node takes an origin from the origin itself if it
can, or else from the first link to bring news of it, and mutes the others. A node that loses its
source unmutes every link and says so, which makes those who relied on it do the same.
"""

from kernelmesh.mesh.link import Link
from kernelmesh.mesh.links import Links


class Routes:
    def __init__(self, links: Links, announce_s: float) -> None:
        self.sources: dict[str, Link] = {}
        self._links = links
        self._announce_s = announce_s

    def link_up(self, link: Link, held_incarnation: int) -> None:
        if link.incarnation < held_incarnation:
            return
        self.sources[link.name] = link
        link.set_muted(link.name, None)
        # Waiting for duplicates would flood a full mesh with its first updates.
        for other in self._links:
            if other is not link and other.set_muted(link.name, link.incarnation):
                self._links.wake_later(other, self._announce_s)

    def link_down(self, link: Link) -> None:
        for origin in [origin for origin, source in self.sources.items() if source is link]:
            self.lose(origin, link)

    def lose(self, origin: str, link: Link) -> None:
        if self.sources.get(origin) is not link:
            return
        del self.sources[origin]
        for other in self._links:
            other.set_muted(origin, None)
            other.lost.add(origin)
            self._links.wake(other)

    def update_came(self, link: Link, origin: str, incarnation: int, news: bool, new: bool) -> None:
        """`news`: the update changed the ledger. `new`: it began a new incarnation."""
        source = self.sources.get(origin)
        if source is link:
            return
        is_direct = source and source.name == origin and source.incarnation >= incarnation
        if news and not is_direct and (source is None or new or link.name == origin):
            self.sources[origin] = link
            changed = link.set_muted(origin, None)
        else:
            changed = source is not None and link.set_muted(origin, incarnation)
        if changed:
            self._links.wake(link)
