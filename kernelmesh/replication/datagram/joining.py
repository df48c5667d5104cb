"""Puts a replica on a carrier of datagrams."""

from random import Random

from kernelmesh.errors import InputError
from kernelmesh.replication.datagram.broadcast import Broadcast
from kernelmesh.replication.datagram.endpoint import Endpoint
from kernelmesh.replication.datagram.medium import Medium
from kernelmesh.replication.datagram.star import Hub, Spoke
from kernelmesh.replication.ledger.names import MEMBERSHIP
from kernelmesh.replication.replica import Replica
from kernelmesh.v1.link_pb2 import ROLE_CENTRE, ROLE_PEER, ROLE_SPOKE

_ENDPOINTS: dict[int, type[Broadcast | Spoke | Hub]] = {
    ROLE_PEER: Broadcast,
    ROLE_SPOKE: Spoke,
    ROLE_CENTRE: Hub,
}


def join(replica: Replica, medium: Medium, rng: Random, now: float) -> Endpoint:
    if replica.ledger.streams == [MEMBERSHIP]:
        raise InputError("this method shares no model, so it needs gRPC links and not datagrams")
    endpoint = _ENDPOINTS[replica.role](replica, medium, rng, now)
    replica.attach(endpoint, now)
    return endpoint
