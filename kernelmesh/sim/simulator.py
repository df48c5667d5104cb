"""Runs a stream through a fleet of the same core objects that the services drive."""

import time
from collections.abc import Callable, Mapping

from kernelmesh.learners.base import Method
from kernelmesh.sim.network import Network
from kernelmesh.sim.result import Result
from kernelmesh.sim.stream import Stream

# Each node's time between samples. It matters to a budget in bytes per hour, and to datagrams.
DEFAULT_INTERVAL_S = 0.1
# Long enough for a centre to gather a round.
_EXCHANGE_S = 0.06


def simulate(
    stream: Stream,
    method: Method,
    options: Mapping[str, object] | None = None,
    topology: str | None = "mesh",
    interval_s: float = DEFAULT_INTERVAL_S,
    after_round: Callable[[int, Network], None] | None = None,
) -> Result:
    """`after_round` is given the number of rows dealt so far. Stopped nodes lose their rows."""
    model = stream.build_model(method, options or {})
    network = Network(model, method, stream.nodes, topology, stream.positions)
    result = Result(method.name, stream)
    started, start_s, dealt = time.process_time(), network.now, 0
    for messages in stream.messages(method.lockstep):
        first = dealt
        dealt += sum(len(each.rows) for each in messages)
        network.run_for(max(0.0, start_s + interval_s * dealt / stream.nodes - network.now))
        for owner, batch, rows, places in messages:
            node = network.nodes[owner]
            if node not in network.stopped:
                result.record(rows, network.learn(node, batch).estimate[places])
        network.run_for(_EXCHANGE_S)
        result.bits_so_far[first:dealt] = network.payload_bits()
        if after_round:
            after_round(dealt, network)
    network.settle()
    result.cpu_seconds = time.process_time() - started
    result.payload_bits = network.payload_bits()
    result.messages = network.messages()
    if topology and network.air:
        result.note_traffic(topology, network.air.wire_bytes, network.air.airtime_s)
    return result
