"""Cancelled calls, and a peer that never reads. Run: python -m benchmarks.field.memory"""

from contextlib import closing

from tests.field.load import cancel_calls, feed_singly, resident_mb, talkative_model
from tests.field.peer import ScriptedPeer, hello
from tests.support.fleet import running_fleet


def cancelled_calls(fleet):
    node = fleet.add("a")
    print(f"At start: {resident_mb(node):.1f} MB")
    for calls in range(5000, 20_001, 5000):
        cancel_calls(node, 5000)
        print(f"{calls:,} calls cancelled: {resident_mb(node):.1f} MB")


def peer_that_never_reads(fleet):
    fleet.use_model(talkative_model())
    node = fleet.add("a")
    with closing(ScriptedPeer(node.channel, hello(node.status().model_digest, "deaf"))):
        for _ in range(4):
            feed_singly(node, 500)
            status = node.status()
            print(
                f"{status.payload_bits / 8e6:.0f} MB published, {status.peers_connected} peer "
                f"linked, {status.wire_bytes / 1e6:.1f} MB sent: {resident_mb(node):.1f} MB"
            )


if __name__ == "__main__":
    for run in (cancelled_calls, peer_that_never_reads):
        with running_fleet() as fleet:
            run(fleet)
