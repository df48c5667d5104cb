"""What wraps every file that kernelmesh writes whole: a signature, a format number and a digest."""

import hashlib
import struct
from typing import NamedTuple

from kernelmesh.errors import InputError

_HEADER = struct.Struct("<16sH32s")


class Envelope(NamedTuple):
    signature: bytes  # 16 of them
    format: int
    name: str  # of this kind of file
    source: str  # how to make one

    def seal(self, body: bytes) -> bytes:
        return _HEADER.pack(self.signature, self.format, hashlib.sha256(body).digest()) + body

    def open(self, data: bytes) -> tuple[bytes, bytes]:
        """Return the body and its digest."""
        if len(data) < _HEADER.size or not data.startswith(self.signature):
            raise InputError(f"not a {self.name}; make one with {self.source}")
        _, version, digest = _HEADER.unpack_from(data)
        if version != self.format:
            raise InputError(
                f"the {self.name} has format {version}, and this release reads {self.format}; "
                "upgrade kernelmesh"
            )
        body = data[_HEADER.size :]
        if hashlib.sha256(body).digest() != digest:
            raise InputError(f"the {self.name} is damaged; copy it again from where it came")
        return body, digest
