"""The streams that one end of a link has asked the other not to send, and how it says so.

On a full mesh both ends have the same other neighbours, so the first list goes as its digest. A
peer that cannot guess the list ignores that, and is sent the list once it repeats an update.
"""

import zlib
from collections.abc import Iterable

from kernelmesh.v1.link_pb2 import Frame

# A shorter list is not worth the risk of having to send it after all.
_FEWEST_TO_DIGEST = 6


def stream_id(origin: str, incarnation: int) -> int:
    return incarnation ^ zlib.crc32(origin.encode())


def digest_of(streams: Iterable[int]) -> int:
    """Incarnations are drawn at random, so different streams all but never have one sum."""
    return sum(streams) % (1 << 64)


class Mutes:
    def __init__(self) -> None:
        self.streams: dict[str, int] = {}  # by origin
        self.are_put_off = False  # our Hello had none, and nothing has been sent since
        self._changes: dict[str, int | None] = {}  # origin: the stream that the peer knows of
        self._is_digested = self._must_repeat = False

    def set(self, origin: str, incarnation: int | None) -> bool:
        """Mute one incarnation of an origin, or none. Returns whether that is a change."""
        stream = None if incarnation is None else stream_id(origin, incarnation)
        before = self.streams.get(origin)
        if stream == before:
            return False
        self._changes.setdefault(origin, before)
        if stream is None:
            del self.streams[origin]
        else:
            self.streams[origin] = stream
        return True

    def spell_out(self) -> bool:
        """Take it that the peer could not read the digest. Returns whether to send the list."""
        self._must_repeat |= self._is_digested
        return self._must_repeat

    def size(self) -> int:
        """At least what `write` will add to a frame."""
        return 16 * len(self._changes) + 10 * self._must_repeat * len(self.streams)

    def write(self, frame: Frame) -> None:
        if not (self._changes or self._must_repeat):
            return
        muted = []
        for origin, before in self._changes.items():
            if (stream := self.streams.get(origin)) != before:
                if before is not None:
                    frame.unmuted.append(before)
                if stream is not None:
                    muted.append(stream)
        self._changes.clear()
        if self._must_repeat:
            frame.muted.extend(self.streams.values())
            self._is_digested = self._must_repeat = False
        elif self.are_put_off and len(muted) >= _FEWEST_TO_DIGEST:
            frame.muted_digest, self._is_digested = digest_of(muted), True
        else:
            frame.muted.extend(muted)
