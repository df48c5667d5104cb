"""What a node keeps for each site that it serves."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from kernelmesh.limits import MAX_SITES

State = TypeVar("State")


class SiteTable(Generic[State]):
    """Past its limit the site that has been silent longest gives way, as it is likely gone."""

    def __init__(self, new: Callable[[], State], states: Mapping[str, State] | None = None) -> None:
        self.states = dict(states or {})  # the longest silent first
        self.evictions = 0
        self._new = new

    def peek(self, site: str) -> State:
        """A site's state, or a new one that is not kept."""
        return self.states[site] if site in self.states else self._new()

    def touch(self, site: str) -> State:
        """The state of a site that has just been heard from."""
        state = self.peek(site)
        self.states.pop(site, None)
        self.states[site] = state
        if len(self.states) > MAX_SITES:
            del self.states[next(iter(self.states))]
            self.evictions += 1
        return state

    def problems(self) -> list[str]:
        if not self.evictions:
            return []
        return [
            f"more than {MAX_SITES:,} sites have sent readings, so the longest silent have been "
            "forgotten; if they are all in use, share them among more nodes"
        ]
