"""A learner's state and the ledger's contributions, from format 1."""

from kernelmesh import stored
from kernelmesh.arrays import Arrays
from kernelmesh.migrations import consensus
from kernelmesh.migrations.omkl_halk import migrate_halk, migrate_omkl
from kernelmesh.model.file import Model


def migrate_learner(model: Model, arrays: Arrays) -> bytes:
    """Return what `Learner.load` takes, from the snapshot's arrays that were the learner's."""
    if model.method == "omkl":
        return stored.encode(migrate_omkl(arrays))
    if model.method == "halk":
        return stored.encode(migrate_halk(arrays))
    return stored.encode(consensus.migrate_state(model, arrays))


def migrate_contribution(model: Model, origin: str, body: bytes) -> bytes:
    """Return a stored whole contribution in the method's present layout."""
    if model.method == "consensus":
        return consensus.migrate_contribution(model, origin, body)
    return body
