"""The model file: all that a fleet must agree on."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from google.protobuf.message import DecodeError

from kernelmesh.arrays import Arrays, pack_arrays, unpack_arrays
from kernelmesh.envelope import Envelope
from kernelmesh.errors import InputError
from kernelmesh.schema.schema import Schema
from kernelmesh.v1 import model_pb2

ENVELOPE = Envelope(b"kernelmesh model", 1, "model file", "`kernelmesh init`")
# Enough to tell fleets apart, and short enough to compare by eye and to send on every link.
_DIGEST_BYTES = 8


@dataclass(frozen=True, eq=False)
class Model:
    """It holds arrays, not seeds, as floats differ by processor."""

    schema: Schema
    method: str
    settings: str  # a JSON object
    arrays: Arrays
    is_from_file: bool = False  # so nothing vouches that the arrays suit the method

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self._body()).digest()[:_DIGEST_BYTES]

    def to_bytes(self) -> bytes:
        return ENVELOPE.seal(self._body())

    @classmethod
    def from_bytes(cls, data: bytes) -> "Model":
        body, _ = ENVELOPE.open(data)
        try:
            message = model_pb2.Model.FromString(body)
            schema = Schema.unpack(message.schema)
            arrays = unpack_arrays(message.arrays)
        except (DecodeError, ValueError) as error:
            raise InputError(f"the model file is malformed: {error}") from error
        model = cls(schema, message.method, message.settings, arrays, is_from_file=True)
        # The file names the fleet, however a later protobuf release would encode its contents.
        if model._encode() != body:
            model.__dict__["_body_as_read"] = body
        return model

    def _body(self) -> bytes:
        return self.__dict__.get("_body_as_read") or self._encode()

    def _encode(self) -> bytes:
        return model_pb2.Model(
            schema=self.schema.pack(),
            method=self.method,
            settings=self.settings,
            arrays=pack_arrays(self.arrays),
        ).SerializeToString()
