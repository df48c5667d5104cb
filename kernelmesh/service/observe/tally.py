"""What a client left out while encoding. It goes with a call, for the node's metrics."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from kernelmesh.schema.encoding import Rejection

Metadata = tuple[tuple[str, bytes], ...]
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]
_KEY = "kernelmesh-tally-bin"
# gRPC allows 8 kB of metadata.
_MAX_FIELDS, _MAX_FIELD_LENGTH = 16, 64


class Tally(msgspec.Struct, array_like=True):
    rejected: dict[str, _Count]  # by field, or "" if no one field is at fault
    unknown_categories: _Count

    @classmethod
    def of(cls, rejections: Iterable[Rejection], unknown_categories: int) -> "Tally":
        rejected: Counter[str] = Counter()
        for _, field, _ in rejections:
            fits = len(rejected) < _MAX_FIELDS and len(field) <= _MAX_FIELD_LENGTH
            rejected[field if fits or field in rejected else ""] += 1
        return cls(dict(rejected), unknown_categories)

    def to_metadata(self) -> Metadata:
        is_empty = not self.rejected and not self.unknown_categories
        return () if is_empty else ((_KEY, msgspec.msgpack.encode(self)),)

    @classmethod
    def from_metadata(cls, metadata: Iterable[Any]) -> "Tally | None":
        """A malformed tally counts as none: it is no reason to refuse the samples."""
        for key, value in metadata:
            if key == _KEY:
                with suppress(msgspec.DecodeError, UnicodeError):
                    return msgspec.msgpack.decode(value, type=cls)
        return None
