"""The order in which a link sends what it owes."""

import math

from kernelmesh.member.revision import Revision
from kernelmesh.replication.ledger.ledger import GENERATION, Key
from kernelmesh.replication.link.outbox import Outbox
from kernelmesh.v1.link_pb2 import Frame
from tests.replication.bench import FIRST, make_member, whole


def test_a_generation_goes_before_its_updates_though_they_were_offered_first():
    member, frame = make_member(method="consensus"), Frame()
    member.generations.revise(Revision(settings={"detail": "2"}), 0.0)
    ledger = member.ledger
    key = Key(ledger.first_stream, "far")
    ledger.merge(key, FIRST, whole(member, "far", stream=key.stream).body)
    outbox = Outbox(member.name, ledger, lambda _: False)
    for each in (key, GENERATION):
        outbox.offer(each, ledger.version(each))
    outbox.write_updates(frame, 1, math.inf, lambda _: True)
    assert [update.stream for update in frame.updates] == [GENERATION.stream, key.stream]
