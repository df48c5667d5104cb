"""A fleet as the trials use it. The tests also run them on real processes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from kernelmesh.learners.base import Estimate
from kernelmesh.learners.consensus import METHOD
from kernelmesh.model.file import Model
from kernelmesh.replication.link.timing import Timing
from kernelmesh.schema.batch import Batch
from kernelmesh.sim.network import Network

_TURN_ROWS = 20


class Fleet(ABC):
    """Nodes are numbered from 0."""

    @abstractmethod
    def learn(self, node: int, batch: Batch) -> Estimate:
        """One call, and the exchange of what it published."""

    @abstractmethod
    def predict(self, node: int, batch: Batch) -> Estimate: ...

    @abstractmethod
    def settle(self) -> None:
        """Pause every stream until nothing more is published."""

    @abstractmethod
    def suspects(self) -> set[int]:
        """As the last node's `status` names them."""

    @abstractmethod
    def gauge(self, node: int, name: str) -> float: ...

    @abstractmethod
    def retire(self, node: int) -> None: ...

    @abstractmethod
    def wipe(self, node: int) -> None:
        """Restart a node of a mesh under the same name, with an empty disk."""

    def stream(self, batches: Mapping[int, Batch]) -> dict[int, Estimate]:
        """Feed the nodes side by side, each at the rate that ends its batch with the others."""
        turns = -(-max(map(len, batches.values())) // _TURN_ROWS)
        estimates: dict[int, list[Estimate]] = {node: [] for node in batches}
        for turn in range(turns):
            for node, batch in batches.items():
                rows = batch[turn * len(batch) // turns : (turn + 1) * len(batch) // turns]
                if len(rows):
                    estimates[node].append(self.learn(node, rows))
        return {node: Estimate.join(parts) for node, parts in estimates.items()}

    def deal(self, batch: Batch, nodes: int) -> Estimate:
        """The first nodes take turns at the rows."""
        turns = [np.arange(node, len(batch), nodes) for node in range(nodes)]
        estimates = self.stream({node: batch[rows] for node, rows in enumerate(turns)})
        return Estimate.join(list(estimates.values()))[np.argsort(np.concatenate(turns))]


class SimulatedFleet(Fleet):
    def __init__(self, model: Model, nodes: int, topology: str) -> None:
        self.network = Network(model, METHOD, nodes, topology, timing=Timing())
        self._nodes = self.network.nodes

    def learn(self, node: int, batch: Batch) -> Estimate:
        estimate = self.network.learn(self._nodes[node], batch).estimate
        self.network.run_for(0.06 if self._nodes[-1] is not self.network.members[-1] else 0.001)
        return estimate

    def predict(self, node: int, batch: Batch) -> Estimate:
        return self._nodes[node].predict(batch.inputs)

    def settle(self) -> None:
        self.network.run_for(10)
        self.network.settle()

    def suspects(self) -> set[int]:
        return suspects(self.network)

    def gauge(self, node: int, name: str) -> float:
        self._nodes[node].participant.follow()
        return next(each.value for each in self._nodes[node].learner.gauges() if each.name == name)

    def retire(self, node: int) -> None:
        self.network.stop(self._nodes[node])
        self.network.members[-1].replica.retire(self._nodes[node].name, self.network.now)

    def wipe(self, node: int) -> None:
        self.network.wipe(node)


def suspects(network: Network) -> set[int]:
    """The nodes that the last member's ledger points at, which is the centre's if there is one."""
    ledger, pooling = network.members[-1].ledger, network.nodes[0].pooling
    assert pooling is not None
    names = [node.name for node in network.nodes]
    origins = [origin for origin in ledger.contributors() if origin in names]
    standings = zip(origins, pooling.standings(ledger.contributions(origins)), strict=True)
    return {names.index(origin) for origin, standing in standings if standing.suspect}
