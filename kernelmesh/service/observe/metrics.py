"""What a service reports to Prometheus. It is read at each scrape, and holds no samples."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kernelmesh.v1.node_pb2 import Status


class Metric(NamedTuple):
    name: str
    meaning: str
    is_counter: bool
    labels: tuple[str, ...]
    series: Mapping[tuple[str, ...], float]


def counter(name: str, meaning: str, value: float | Mapping[str, float], label: str = "") -> Metric:
    return gauge(name, meaning, value, label)._replace(is_counter=True)


def gauge(name: str, meaning: str, value: float | Mapping[str, float], label: str = "") -> Metric:
    if isinstance(value, Mapping):
        return Metric(name, meaning, False, (label,), {(key,): value[key] for key in value})
    return Metric(name, meaning, False, (), {(): value})


def status_metrics(status: Status) -> Iterator[Metric]:
    identity: dict[tuple[str, ...], float] = {
        (status.name, status.method, status.model_digest): 1.0
    }
    yield Metric("info", "Who this is.", False, ("name", "method", "model_digest"), identity)
    yield counter("payload_bytes", "Encoded updates made here, once each.", status.payload_bits / 8)
    yield counter("sent_bytes", "Sent on links, with all headers down to IP.", status.wire_bytes)
    yield counter("sent_messages", "Frames sent on links.", status.messages_sent)
    yield counter("received_messages", "Frames received on links.", status.messages_received)
    yield gauge("peers_connected", "Members with an open link to this one.", status.peers_connected)
    yield gauge("origins", "Contributions in the ledger.", status.origins)
    yield gauge("generation", "The generation that this member runs.", status.generation)
    yield gauge("state_bytes", "The size of the state on disk.", status.state_bytes)
    yield gauge("problems", "Faults that `kernelmesh status` describes.", len(status.problems))
    behind = {peer.name: peer.updates_behind for peer in status.peers}
    yield gauge("peer_updates_behind", "Updates that a peer has not been sent.", behind, "peer")
    suspects = {each.origin: each.suspect for each in status.contributions if not each.retired}
    yield gauge("origin_suspect", "1 if an origin's sensor looks broken.", suspects, "origin")

    parts: dict[str, dict[str, float]] = {}
    for each in status.gauges:
        parts.setdefault(each.name, {})[each.label] = each.value
    for name, values in parts.items():
        meaning = f"The learner's {name.replace('_', ' ')}."
        yield gauge(name, meaning, values.get("", values), "part")
