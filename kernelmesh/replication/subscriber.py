"""What a replica calls on behalf of one stream."""

import math

from kernelmesh.errors import PeerError


class Subscriber:
    due_at = math.inf  # when `act` must next be called

    def act(self, now: float) -> None:
        """Publish what is due, and set `due_at`. Called after every event."""

    def restart(self, now: float) -> None:
        """The member has recovered its saved state."""

    def inherit(self) -> None:
        """What an earlier life of this member published has become its own contribution."""

    def adopt(self, rank: int, body: bytes) -> None:
        """A higher generation has come. Raises PeerError, with nothing changed, if it is unfit."""
        raise PeerError("this member takes no generations")

    def greet(self, neighbour: str) -> None:
        """A link has come up."""

    def part(self, neighbour: str) -> None:
        """The last link to a neighbour has closed."""

    def hear(self, neighbour: str, note: bytes, now: float) -> None:
        """Raises PeerError if the note is malformed."""
