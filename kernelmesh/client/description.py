"""What a client knows of its fleet, and how that makes rows of a program's samples."""

from collections.abc import Callable
from contextlib import suppress

from numpy.typing import ArrayLike

from kernelmesh.errors import InputError, RevisedError
from kernelmesh.samples import Samples, encode, tabulate
from kernelmesh.schema.encoding import Encoded, Encoder
from kernelmesh.schema.schema import Schema
from kernelmesh.service.translation import convert_message
from kernelmesh.v1 import node_pb2 as api

# A function is given the node's schema, and is called again if a revision has changed that.
Rows = Samples | Encoded | Callable[[Schema], Encoded]


class Description:
    def __init__(self, message: api.Description) -> None:
        self.digest = message.model_digest
        self.schema = Schema.unpack(message.schema)
        self.schemas = [*map(Schema.unpack, message.schemas)] or [self.schema]  # oldest first
        self._encoder = Encoder(self.schema)

    def encode(
        self, rows: Rows, labels: ArrayLike | None, learning: bool, expected: Schema | None
    ) -> Encoded:
        """Columns with no names are those of `expected`, or else of the first model file.

        So a program's arrays keep their meaning through a revision. An array of another width
        can only be meant for the present schema.
        """
        expected = expected or self.schemas[0]
        if isinstance(rows, Encoded):
            return convert_message(rows, expected, self.schema)
        if callable(rows):
            return rows(self.schema)
        if expected is not self.schema and expected.names != self.schema.names:
            with suppress(InputError):
                rows = tabulate(rows, expected.names, "", None)
        return encode(self._encoder, rows, labels, learning)


def unless_revised(schema: Schema, encoded: Encoded) -> Callable[[Schema], Encoded]:
    """Rows that raise RevisedError, in place of being converted to another schema."""

    def rows(present: Schema) -> Encoded:
        if present != schema:
            raise RevisedError("the fleet has just been revised; run the command again")
        return encoded

    return rows
