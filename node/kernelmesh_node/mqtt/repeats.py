"""Recognises a message that has come before."""

from collections import Counter, deque
from collections.abc import Mapping
from hashlib import blake2b

import msgspec

from kernelmesh_node.mqtt.message import Message

# Digests are saved in a ring of pages, so that a write holds only the pages that changed.
_DIGEST_BYTES, _PAGE_DIGESTS, _PAGES = 8, 50, 200
_KEY, _IDS_KEY = "seen/", "packet_ids"
_HIGHEST_ID = 65_535


class _PacketIds(msgspec.Struct, array_like=True):
    """A packet id marks one message only while the broker counts up, which MQTT does not ask."""

    session: int = 0  # each has its own count
    last: int = 0
    doubted_for: int = 2  # this many more messages

    def note(self, packet_id: int) -> None:
        has_risen = not self.last or 0 < (packet_id - self.last) % _HIGHEST_ID < _HIGHEST_ID / 2
        self.doubted_for = max(0, self.doubted_for - 1) if has_risen else _PAGES * _PAGE_DIGESTS
        self.last = packet_id


class Repeats:
    """Remembers the last 10,000 messages."""

    def __init__(self, saved: Mapping[str, bytes]) -> None:
        pages = sorted(page for key, page in saved.items() if key.startswith(_KEY))
        # A page is its number, and then its digests.
        self._pages = deque(map(bytearray, pages))
        self._seen = Counter(digest for page in pages for digest in _digests(page))
        self._unsaved: dict[str, bytearray] = {}
        self._ids = msgspec.json.decode(saved.get(_IDS_KEY, b"[]"), type=_PacketIds)

    def start_session(self) -> None:
        self._ids = _PacketIds(self._ids.session + 1)

    def is_repeat(self, message: Message, is_unique: bool) -> bool:
        """Also notes the message. It `is_unique` if it holds an id or a time.

        Any other may equal an earlier one by chance, so only the broker's own resending counts.
        """
        if not (is_unique or message.packet_id):
            return False
        packet = "" if is_unique else f"{self._ids.session}/{message.packet_id}"
        name = f"{packet}\0{message.topic}\0".encode()
        digest = blake2b(name + message.payload, digest_size=_DIGEST_BYTES).digest()
        if digest in self._seen and (
            is_unique or (message.is_resent and not self._ids.doubted_for)
        ):
            return True
        if message.packet_id:
            self._ids.note(message.packet_id)
        self._add(digest)
        return False

    def take_unsaved(self) -> dict[str, bytes]:
        unsaved, self._unsaved = self._unsaved, {}
        pages = {key: bytes(page) for key, page in unsaved.items()}
        return pages | {_IDS_KEY: msgspec.json.encode(self._ids)}

    def _add(self, digest: bytes) -> None:
        pages = self._pages
        if not pages or len(pages[-1]) > _PAGE_DIGESTS * _DIGEST_BYTES:
            number = _number(pages[-1]) + 1 if pages else 0
            pages.append(bytearray(number.to_bytes(_DIGEST_BYTES)))
        if len(pages) > _PAGES:
            for old in _digests(pages.popleft()):
                self._seen[old] -= 1
                if not self._seen[old]:
                    del self._seen[old]
        pages[-1] += digest
        self._seen[digest] += 1
        self._unsaved[f"{_KEY}{_number(pages[-1]) % _PAGES}"] = pages[-1]


def _number(page: bytearray) -> int:
    return int.from_bytes(page[:_DIGEST_BYTES])


def _digests(page: bytes | bytearray) -> list[bytes]:
    starts = range(_DIGEST_BYTES, len(page), _DIGEST_BYTES)
    return [bytes(page[start : start + _DIGEST_BYTES]) for start in starts]
