"""Loads that the tests run briefly, and benchmarks/field at length."""

import queue
from contextlib import closing

import psutil

from kernelmesh.v1 import node_pb2 as api
from tests.field.peer import ScriptedPeer, hello
from tests.support.fleet import make_batch, make_model


def resident_mb(process):
    return psutil.Process(process.popen.pid).memory_info().rss / 1e6


def disk_mb(process):
    return sum(path.stat().st_size for path in process.state.iterdir()) / 1e6


def cancel_calls(node, count):
    """Opens links and sample streams in turn, and cancels each once it has been answered."""
    greeting = hello(node.status().model_digest, "restless")
    unlabelled = api.Samples(packed=api.PackedRows(inputs=make_batch(1).pack().inputs))
    for _ in range(count // 2):
        with closing(ScriptedPeer(node.channel, greeting)) as peer:
            assert next(peer.call).hello.name == node.name
        requests = queue.SimpleQueue()
        requests.put(unlabelled)
        call = node.stub.LearnStream(iter(requests.get, None))
        assert next(call).accepted == 1
        call.cancel()
        requests.put(None)


def talkative_model():
    """Every sample makes an update of tens of kilobytes, with no need of an acknowledgement."""
    return make_model("omkl", frequencies=2048, levels=0, nodes=1)


def feed_singly(node, samples):
    for seed in range(samples):
        node.learn(make_batch(1, seed))
