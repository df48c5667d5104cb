"""A member's state as it is stored: whose it is, its ledger, and the arrays of its other parts."""

from kernelmesh.arrays import Arrays, pack_arrays, unpack_arrays
from kernelmesh.errors import StorageError
from kernelmesh.replication.ledger.incarnation import RETIRED
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.replication.replica import Replica
from kernelmesh.v1.link_pb2 import ROLE_SPOKE, Update
from kernelmesh.v1.state_pb2 import ReplicaState, Snapshot

FORMAT = 1


def write_snapshot(replica: Replica, arrays: Arrays) -> Snapshot:
    ledger, origin = replica.ledger, replica.origin
    contributions = [
        Update(origin=name, incarnation=entry.version.incarnation, body=ledger.whole(name))
        for name, entry in ledger.entries.items()
    ]
    return Snapshot(
        format=FORMAT,
        name=replica.name,
        model_digest=replica.model_digest,
        replica=ReplicaState(
            incarnation=origin.version.incarnation,
            contributions=contributions,
            payload_bits=origin.payload_bits,
        ),
        arrays=pack_arrays(arrays),
    )


def read_snapshot(snapshot: Snapshot, replica: Replica) -> Arrays:
    """Fill a new replica, and return the arrays."""
    _check(snapshot, replica)
    for update in snapshot.replica.contributions:
        if _belongs(update, replica):
            replica.ledger.merge(update.origin, update.incarnation, update.body)
    replica.origin.resume(snapshot.replica.incarnation)
    replica.origin.payload_bits = snapshot.replica.payload_bits
    return unpack_arrays(snapshot.arrays)


def _belongs(update: Update, replica: Replica) -> bool:
    """A node may have moved between peers and a centre since it saved the update."""
    if update.incarnation == RETIRED:
        return True
    if replica.role == ROLE_SPOKE:
        return update.origin in (replica.name, CENTRE)
    return replica.name == CENTRE or update.origin != CENTRE


def _check(snapshot: Snapshot, replica: Replica) -> None:
    if snapshot.format != FORMAT:
        raise StorageError(
            f"the state has format {snapshot.format}, and this release reads {FORMAT}; "
            "upgrade kernelmesh"
        )
    if snapshot.name != replica.name:
        raise StorageError(
            f"the state belongs to {snapshot.name}, not {replica.name}; use that name, or an "
            "empty state directory"
        )
    if snapshot.model_digest != replica.model_digest:
        raise StorageError(
            f"the state was learned with model file {snapshot.model_digest.hex()}, not "
            f"{replica.model_digest.hex()}; use that file, or an empty state directory"
        )
