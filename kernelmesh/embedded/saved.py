"""The file that an embedded learner saves: a signature, a checksum and the state."""

import hashlib
from pathlib import Path

import msgspec

from kernelmesh.errors import InputError
from kernelmesh.predictions import Value
from kernelmesh.service.storage.files import write_whole

_SIGNATURE = b"kernelmesh learner 1\n"
_BODY_STARTS = len(_SIGNATURE) + hashlib.sha256().digest_size


class Saved(msgspec.Struct):
    model: bytes
    snapshot: bytes
    classes: list[Value]  # as the program gave them
    is_settled: bool

    def write(self, path: Path) -> None:
        body = msgspec.msgpack.encode(self)
        write_whole(path, _SIGNATURE + hashlib.sha256(body).digest() + body)

    @classmethod
    def read(cls, path: Path) -> "Saved":
        data = path.read_bytes()
        if not data.startswith(_SIGNATURE):
            raise InputError(f"{path} was not written by this release's Learner.save")
        if hashlib.sha256(data[_BODY_STARTS:]).digest() != data[len(_SIGNATURE) : _BODY_STARTS]:
            raise InputError(f"{path} is damaged")
        return msgspec.msgpack.decode(data[_BODY_STARTS:], type=cls)
