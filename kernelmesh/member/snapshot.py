"""A member's state as it is stored: whose it is, its ledger, and the arrays of its other parts."""

import numpy as np

from kernelmesh.arrays import Arrays, pack_arrays, unpack_arrays
from kernelmesh.errors import StorageError
from kernelmesh.replication.ledger.incarnation import RETIRED
from kernelmesh.replication.ledger.names import FIRST_STREAM
from kernelmesh.replication.replica import Replica
from kernelmesh.replication.state import ReplicaState, SavedContribution
from kernelmesh.v1.state_pb2 import Snapshot

FORMAT = 1


def write_snapshot(replica: Replica, arrays: Arrays) -> Snapshot:
    state = replica.save()
    snapshot = Snapshot(
        format=FORMAT,
        name=replica.name,
        model_digest=replica.model_digest,
        arrays=pack_arrays({"budget.spent": np.array(state.spent)} | arrays),
    )
    saved = snapshot.replica
    saved.incarnation, saved.payload_bits = state.incarnation, state.payload_bits
    for each in state.contributions:
        if each.stream == FIRST_STREAM:
            saved.contributions.add(
                origin=each.origin, incarnation=each.incarnation, body=each.body
            )
    for name in state.retired:
        saved.contributions.add(origin=name, incarnation=RETIRED)
    return snapshot


def read_snapshot(snapshot: Snapshot, replica: Replica) -> Arrays:
    """Fill a new replica, and return the arrays."""
    _check(snapshot, replica)
    saved, arrays = snapshot.replica, unpack_arrays(snapshot.arrays)
    contributions = [
        SavedContribution(FIRST_STREAM, each.origin, each.incarnation, each.body)
        for each in saved.contributions
        if each.incarnation != RETIRED
    ]
    retired = [each.origin for each in saved.contributions if each.incarnation == RETIRED]
    spent = arrays["budget.spent"].tolist()
    replica.load(ReplicaState(saved.incarnation, saved.payload_bits, contributions, retired, spent))
    return arrays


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
