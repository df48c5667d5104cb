"""The trials' fleet, made of real processes."""

import shutil

from kernelmesh.service.transports.messages import unpack_estimate
from kernelmesh.v1 import node_pb2 as api
from kernelmesh_research.trials.fleet import Fleet
from tests.support.fleet import eventually, start_together, wait_for_agreement


class LiveFleet(Fleet):
    """`processes` is a tests.support.fleet.Fleet. Whatever it was running is stopped."""

    def __init__(self, processes, model, nodes, topology):
        processes.close()
        processes.use_model(model)
        centre = processes.add("fusion", start=False) if topology == "fusion" else None
        self._nodes = []
        for node in range(nodes):
            peers = () if centre else self._nodes
            self._nodes.append(processes.add(f"n{node}", peers=peers, fusion=centre, start=False))
        self._running = start_together(*self._nodes, *([centre] if centre else []))
        self._centre = centre
        self._wait_for_links()

    def _wait_for_links(self):
        linked = [self._centre] if self._centre else self._nodes
        others = len(self._running) - 1
        eventually(lambda: all(each.status().peers_connected == others for each in linked))

    def learn(self, node, batch):
        process = self._nodes[node]
        receipt = process.learn(batch, return_predictions=True)
        # As in the simulator, the next call finds this one's updates delivered, whatever the load.
        eventually(self._has_delivered)
        return unpack_estimate(receipt.predictions)

    def _has_delivered(self):
        request = api.StatusRequest(brief=True)
        statuses = [each.stub.GetStatus(request, timeout=30) for each in self._running]
        return len({status.shared_digest for status in statuses}) == 1

    def predict(self, node, batch):
        return unpack_estimate(self._nodes[node].predict(batch))

    def settle(self):
        wait_for_agreement(*self._running)

    def suspects(self):
        contributions = self._running[-1].status().contributions
        return {int(each.origin.removeprefix("n")) for each in contributions if each.suspect}

    def gauge(self, node, name):
        return next(each.value for each in self._nodes[node].status().gauges if each.name == name)

    def retire(self, node):
        process = self._nodes[node]
        process.stop()
        self._running.remove(process)
        self._running[-1].stub.Retire(api.RetireRequest(name=process.name), timeout=30)

    def wipe(self, node):
        process = self._nodes[node]
        process.stop()
        shutil.rmtree(process.state)
        process.start()
        self._wait_for_links()
