"""The simulator's full mesh without its link protocol, which is most of its cost.

The learners and their bytes are the same. Every update and note simply reaches all whom it is for.
"""

import time
from collections.abc import Mapping
from typing import Any

from kernelmesh.learners.base import Learner, Method, Pooling
from kernelmesh.sim.network import Network
from kernelmesh.sim.result import Result
from kernelmesh.sim.stream import Stream


class _Ledger:
    def __init__(self, learners: dict[str, Learner], pooling: Pooling[Any]) -> None:
        self.bits = 0
        self._learners = learners
        self._pooling = pooling
        self._contributions = dict.fromkeys(learners, pooling.layout.empty)
        self._sequences = dict.fromkeys(learners, 0)
        self._share()

    def exchange(self) -> None:
        layout = self._pooling.layout
        for name, learner in self._learners.items():
            published = self._contributions[name]
            if increment := learner.propose(published, False):
                self._sequences[name] += 1
                body = layout.encode(self._sequences[name], published, increment)
                self._contributions[name] = layout.apply(published, body)
                self.bits += 8 * len(body)
        self._share()

    def _share(self) -> None:
        shared = self._pooling.pool(tuple(self._contributions.values()))
        for learner in self._learners.values():
            learner.follow(shared)


class _Notes:
    def __init__(self, learners: dict[str, Learner]) -> None:
        self.bits = 0
        self._learners = learners
        self._others = {name: [other for other in learners if other != name] for name in learners}
        for name, others in self._others.items():
            for other in others:
                learners[name].greet(other)

    def exchange(self) -> None:
        learners = self._learners
        while notes := [(name, note) for name in learners for note in learners[name].speak()]:
            for sender, (to, body) in notes:
                self.bits += 8 * len(body)
                for receiver in self._others[sender] if to is None else (to,):
                    learners[receiver].hear(sender, body)


def broadcast(stream: Stream, method: Method, options: Mapping[str, object]) -> Result:
    """Run a lock-step method as `simulate` would on a mesh. Messages are not counted."""
    nodes = Network(stream.build_model(method, options), method, stream.nodes, None).nodes
    learners, pooling = {node.name: node.learner for node in nodes}, nodes[0].pooling
    medium = _Ledger(learners, pooling) if pooling else _Notes(learners)
    result = Result(method.name, stream)
    inputs, labels = stream.batch.inputs, stream.batch.labels
    started, dealt = time.process_time(), 0
    for turns in stream.rounds(lockstep=True):
        for owner, rows in turns:
            result.record(rows, nodes[owner].learner.learn(inputs[rows], labels[rows]))
        medium.exchange()
        result.bits_so_far[dealt : dealt + len(turns)] = medium.bits
        dealt += len(turns)
    result.cpu_seconds = time.process_time() - started
    result.payload_bits = medium.bits
    return result
