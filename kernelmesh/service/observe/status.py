"""A member's state as the Status message, which `status`, HTTP and the metrics all show."""

import time

from msgspec.structs import astuple

from kernelmesh.learners.base import Gauge
from kernelmesh.member.member import Member
from kernelmesh.member.node import Node
from kernelmesh.member.roster import fleet_rows
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.v1.node_pb2 import PeerStatus, Status


def describe(member: Member, brief: bool, exact: bool) -> Status:
    replica, now = member.replica, time.monotonic()
    origins = member.ledger.contributors()
    status = Status(
        name=member.name,
        method=member.model.method,
        model_digest=member.founding.digest.hex(),
        generation=member.generation,
        peers_connected=len(replica.last_heard(now)),
        origins=len(origins) - (member.name == CENTRE and CENTRE in origins),
        shared_digest=member.replica.shared_digest(),
        payload_bits=replica.origin.payload_bits,
        messages_sent=replica.frames_sent,
        messages_received=replica.frames_received,
        cpu_seconds=time.process_time(),
        busy=replica.is_busy or (member.name == CENTRE and member.replica.settling),
        settling=member.replica.settling,
    )
    if isinstance(member, Node):
        status.samples = member.score.samples
        totals = member.score.exact if exact else member.score.public
        status.scored, status.loss, status.network_loss = astuple(totals)
    if not brief:
        status.peers.extend(_peers(member, now))
        status.contributions.extend(fleet_rows(member, now))
        if isinstance(member, Node):
            status.gauges.add(name="pending_labels", value=member.waiting)
            for name, label, value in _gauges(member, exact):
                status.gauges.add(name=name, label=label, value=value)
    return status


def _gauges(node: Node, exact: bool) -> list[Gauge]:
    if not exact and node.score.exact.samples > node.score.public.samples:
        return node.score.public_gauges
    return node.job.gauges()


def _peers(member: Member, now: float) -> list[PeerStatus]:
    links, latest = member.replica.neighbours, member.generations.latest.number
    return [
        PeerStatus(
            name=name,
            updates_behind=sum(link.outbox.updates_behind() for link in links.get(name, ())),
            silent_seconds=now - heard_at,
            generation=latest if name == CENTRE else member.ledger.generation_of(name),
        )
        for name, heard_at in sorted(member.replica.last_heard(now).items())
    ]
