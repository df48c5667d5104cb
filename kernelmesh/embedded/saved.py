"""The file that an embedded learner saves: a signature, a checksum and the state."""

import hashlib
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from kernelmesh.errors import InputError
from kernelmesh.predictions import Value

_SIGNATURE = b"kernelmesh learner 1\n"
_BODY_STARTS = len(_SIGNATURE) + hashlib.sha256().digest_size


class Saved(msgspec.Struct):
    model: bytes
    snapshot: bytes
    classes: list[Value]  # as the program gave them

    def write(self, path: Path) -> None:
        """A crash leaves either the old file or the new one."""
        body = msgspec.msgpack.encode(self)
        path = path.resolve()
        with TemporaryDirectory(dir=path.parent, prefix=".") as directory:
            draft = Path(directory, path.name)
            with draft.open("wb") as file:
                file.write(_SIGNATURE + hashlib.sha256(body).digest() + body)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)

    @classmethod
    def read(cls, path: Path) -> "Saved":
        data = path.read_bytes()
        if not data.startswith(_SIGNATURE):
            raise InputError(f"{path} was not written by this release's Learner.save")
        if hashlib.sha256(data[_BODY_STARTS:]).digest() != data[len(_SIGNATURE) : _BODY_STARTS]:
            raise InputError(f"{path} is damaged")
        return msgspec.msgpack.decode(data[_BODY_STARTS:], type=cls)
