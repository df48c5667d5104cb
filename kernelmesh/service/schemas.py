"""The schemas that a member has run, under the digests by which its clients name them."""

import hashlib
from collections.abc import Iterable
from functools import cached_property

import msgspec

from kernelmesh.errors import InputError, RevisedError
from kernelmesh.member.member import Member
from kernelmesh.schema.encoding import Encoder
from kernelmesh.schema.schema import Schema


class Version:
    """Its digest starts with the model file's, and a refit or a new setting leaves it alone."""

    def __init__(self, schema: Schema, digest: str) -> None:
        self.schema, self.digest = schema, digest

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.schema)


class Schemas:
    def __init__(self, member: Member) -> None:
        self.first = Version(member.founding.schema, member.founding.digest.hex())
        self._member = member
        self._by_digest = {self.first.digest: self.first}
        self._model, self._present = member.founding, self.first

    @property
    def present(self) -> Version:
        if self._model is not self._member.model:
            self._model = self._member.model
            self._present = self._add(self._model.schema)
        return self._present

    def all(self) -> list[Schema]:
        """The first model file's comes first."""
        return [each.schema for each in dict.fromkeys([*self._by_digest.values(), self.present])]

    def remember(self, schemas: Iterable[Schema]) -> None:
        for schema in schemas:
            self._add(schema)

    def find(self, digest: str) -> Version:
        """No digest means the first model file's."""
        if digest == self.present.digest:
            return self.present
        if version := self._by_digest.get(digest or self.first.digest):
            return version
        if digest.startswith(self.first.digest):
            raise RevisedError(
                f"the rows were encoded for a revision of the fleet, {digest[:32]}, that this node "
                "has not run; ask for its description again"
            )
        raise InputError(
            f"the rows were encoded for model file {digest[:32]}, and this node has "
            f"{self.first.digest}; connect again"
        )

    def _add(self, schema: Schema) -> Version:
        if schema == self.first.schema:
            return self.first
        digest = (
            f"{self.first.digest}-{hashlib.sha256(msgspec.json.encode(schema)).hexdigest()[:8]}"
        )
        return self._by_digest.setdefault(digest, Version(schema, digest))
