"""A simulated fleet on a made-up stream, for tests that change it while it runs."""

from dataclasses import replace

import numpy as np

from kernelmesh.learners.registry import live_method
from kernelmesh.member.forgetting import Forgetting
from kernelmesh.member.revision import Revision
from kernelmesh.member.streams import build_model
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.conversion import convert
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.sim.network import Network

METHOD = live_method("consensus")
WITH_C = Schema((Input("a"), Input("b"), Input("idle"), Input("c")), "y")
WITHOUT_C = replace(WITH_C, inputs=WITH_C.inputs[:3])
TURN = 10


def rows(count, seed):
    """`c` goes with `a` and matters, and `idle` does not."""
    rng = np.random.default_rng(seed)
    a, b, idle, own = rng.normal(size=(4, count))
    c = 50 + 8 * a + 6 * own
    labels = 5 + np.sin(a) + 0.3 * b**2 + 0.08 * (c - 50) + rng.normal(0, 0.4, count)
    return Batch(np.column_stack([a, b, idle, c]), labels, times=np.arange(count, dtype=float))


STREAM, HELD_OUT = rows(9000, 0), rows(1500, 1)
ADD_C = Revision(
    add=(Input("c"),), sample=dict(zip(WITH_C.names, STREAM.inputs[:300].T, strict=True))
)


class Fleet:
    """Its last node gets no labels."""

    def __init__(self, schema=WITH_C, topology="mesh", nodes=4, stream=STREAM, source=WITH_C):
        self.stream, self.source, self.dealt = stream, source, 0
        model = build_model(METHOD, schema, convert(stream[:300], source, schema), {})
        self.network = Network(model, METHOD, nodes, topology)
        self.nodes = self.network.nodes

    def deal(self, count, change=lambda node, batch: batch):
        for _ in range(count // (TURN * len(self.nodes))):
            for node in self.nodes:
                batch = self.stream[self.dealt : self.dealt + TURN]
                self.dealt += TURN
                if node is self.nodes[-1]:
                    batch = replace(batch, labels=np.full(TURN, np.nan))
                batch = convert(change(node, batch), self.source, node.model.schema)
                self.network.learn(node, batch)
            self.network.run_for(0.5)

    def revise(self, revision, at=0):
        changes = self.network.members[at].generations.revise(revision, self.network.now)
        self.network.run_for(0.0)
        return changes

    def forget(self, node, since, until):
        forgetting, archive = Forgetting(since, until), self.network.archives[node]
        for at, (entry, schema) in enumerate(archive):
            archive[at] = entry.without(forgetting.pick(entry, schema, 0.0)), schema
        node.forget()

    def part(self, *members):
        """Cut every link between these members and the rest."""
        for member in members:
            for link in list(member.replica.links.open):
                peer, far = self.network._far_ends[link]
                if peer not in members:
                    member.replica.disconnect(link, self.network.now)
                    peer.replica.disconnect(far, self.network.now)

    def errors(self, held_out=HELD_OUT):
        """What each node would serve."""
        errors = []
        for node in self.nodes:
            batch = convert(held_out, self.source, node.model.schema)
            errors.append(np.mean((node.predict_batch(batch).values - batch.labels) ** 2))
        return np.array(errors)

    def worst_rise(self, count):
        """The highest that any node's error gets over the next rows, as a ratio to `before`."""
        worst = self.errors() / self.before
        for _ in range(count // 200):
            self.deal(200)
            worst = np.maximum(worst, self.errors() / self.before)
        return worst.max()

    def mark(self):
        self.before = self.errors()

    def digests(self):
        self.network.settle()
        return {member.replica.shared_digest() for member in self.network.members}
