"""A learner's state and the ledger's contributions, from format 1."""

from collections.abc import Mapping

from kernelmesh import stored
from kernelmesh.arrays import Arrays
from kernelmesh.migrations.omkl_halk import migrate_halk, migrate_omkl
from kernelmesh.model.file import Model


def migrate_learner(model: Model, arrays: Arrays, name: str, bodies: Mapping[str, bytes]) -> bytes:
    """Return what `Learner.load` takes.

    `arrays` are the snapshot's that began with `learner.`, without that. `bodies` are its whole
    contributions by origin, as they were stored, and `name` is the node's own origin.
    """
    if model.method == "omkl":
        return stored.encode(migrate_omkl(arrays))
    if model.method == "halk":
        return stored.encode(migrate_halk(arrays))
    return stored.encode(arrays)


def migrate_contribution(model: Model, origin: str, body: bytes) -> bytes:
    """Return a stored whole contribution, a tombstone too, in the method's present layout."""
    return body
