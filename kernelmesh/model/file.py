"""The model file: a signature, a format number, a digest and the message it covers."""

import hashlib
import struct
from dataclasses import dataclass
from functools import cached_property

from google.protobuf.message import DecodeError

from kernelmesh.arrays import Arrays, pack_arrays, unpack_arrays
from kernelmesh.errors import InputError
from kernelmesh.schema.schema import Schema
from kernelmesh.v1 import model_pb2

FORMAT = 1
_SIGNATURE = b"kernelmesh model"
_HEADER = struct.Struct("<16sH32s")
# Enough to tell fleets apart, and short enough to compare by eye and to send on every link.
_DIGEST_BYTES = 8


@dataclass(frozen=True, eq=False)
class Model:
    """All that a fleet must agree on. It holds arrays, not seeds, as floats differ by processor."""

    schema: Schema
    method: str
    settings: str  # a JSON object
    arrays: Arrays
    is_from_file: bool = False  # so nothing vouches that the arrays suit the method

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self._body()).digest()[:_DIGEST_BYTES]

    def to_bytes(self) -> bytes:
        body = self._body()
        return _HEADER.pack(_SIGNATURE, FORMAT, hashlib.sha256(body).digest()) + body

    @classmethod
    def from_bytes(cls, data: bytes) -> "Model":
        if len(data) < _HEADER.size or not data.startswith(_SIGNATURE):
            raise InputError("not a model file; make one with `kernelmesh init`")
        _, version, checksum = _HEADER.unpack_from(data)
        if version != FORMAT:
            raise InputError(
                f"the model file has format {version}, and this release reads {FORMAT}; "
                "upgrade kernelmesh"
            )
        body = memoryview(data)[_HEADER.size :]
        if hashlib.sha256(body).digest() != checksum:
            raise InputError("the model file is damaged; copy it again from another device")
        try:
            message = model_pb2.Model.FromString(bytes(body))
            schema = Schema.unpack(message.schema)
            arrays = unpack_arrays(message.arrays)
        except (DecodeError, ValueError) as error:
            raise InputError(f"the model file is malformed: {error}") from error
        model = cls(schema, message.method, message.settings, arrays, is_from_file=True)
        # The file names the fleet, however a later protobuf release would encode its contents.
        model.__dict__["digest"] = checksum[:_DIGEST_BYTES]
        return model

    def _body(self) -> bytes:
        return model_pb2.Model(
            schema=self.schema.pack(),
            method=self.method,
            settings=self.settings,
            arrays=pack_arrays(self.arrays),
        ).SerializeToString()
