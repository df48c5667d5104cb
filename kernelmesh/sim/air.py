"""Datagrams between simulated members: who hears whom, loss, time on air and collisions."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from random import Random

from kernelmesh.replication.datagram.endpoint import Endpoint


@dataclass
class _Transmission:
    sender: int
    frame: bytes
    receivers: Sequence[int]
    ends_at: float
    overlaps: set[int] = field(default_factory=set)  # who else was sending meanwhile


class Air:
    def __init__(self, endpoints: list[Endpoint], in_range: list[list[int]], loss: float) -> None:
        """`in_range` lists who hears each endpoint. Each of them loses frames on its own."""
        self.endpoints = endpoints
        self.loss = loss
        self.stopped: set[Endpoint] = set()
        self._indices = {endpoint: index for index, endpoint in enumerate(endpoints)}
        self._in_range = in_range
        self._under_way: list[_Transmission] = []
        self._rng = Random(0)

    @property
    def deadline(self) -> float:
        """When the next frame ends."""
        return min((each.ends_at for each in self._under_way), default=math.inf)

    @property
    def wire_bytes(self) -> int:
        return sum(each.wire_bytes for each in self.endpoints)

    @property
    def airtime_s(self) -> float:
        return sum(each.airtime_s for each in self.endpoints)

    def run(self, senders: Iterable[Endpoint], now: float) -> list[Endpoint]:
        """Deliver the frames that have ended, and start those that are due. Returns who heard."""
        heard = self._deliver(now)
        for endpoint in senders:
            if sent := endpoint.next_frame(now):
                (frame, address), index = sent, self._indices[endpoint]
                receivers = self._in_range[index] if address is None else [address]
                new = _Transmission(
                    index, frame, receivers, now + endpoint.medium.airtime_s(len(frame))
                )
                for other in self._under_way:
                    other.overlaps.add(index)
                    new.overlaps.add(other.sender)
                self._under_way.append(new)
                heard += self._deliver(now)
        return heard

    def _deliver(self, now: float) -> list[Endpoint]:
        heard = []
        ended = [each for each in self._under_way if each.ends_at <= now]
        self._under_way = [each for each in self._under_way if each.ends_at > now]
        for each in ended:
            # A radio hears nothing while it sends, nor two frames at once.
            deaf = each.overlaps.union(*(self._in_range[other] for other in each.overlaps))
            for receiver in each.receivers:
                endpoint = self.endpoints[receiver]
                is_heard = receiver not in deaf and self._rng.random() >= self.loss
                if is_heard and endpoint not in self.stopped:
                    endpoint.receive(each.frame, now, each.sender)
                    heard.append(endpoint)
        return heard
