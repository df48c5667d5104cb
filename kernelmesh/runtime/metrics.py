"""Prometheus metrics. They are read from the service at each scrape, and hold no samples."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kernelmesh.errors import InputError
from kernelmesh.runtime.address import Address
from kernelmesh.v1.node_pb2 import Status

_SCRAPE_TIMEOUT_S = 10.0


def counter(name: str, meaning: str, value: float | Mapping[str, float], label: str = "") -> Metric:
    return _fill(CounterMetricFamily, name, meaning, value, label)


def gauge(name: str, meaning: str, value: float | Mapping[str, float], label: str = "") -> Metric:
    return _fill(GaugeMetricFamily, name, meaning, value, label)


def _fill(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    meaning: str,
    value: float | Mapping[str, float],
    label: str,
) -> Metric:
    if not isinstance(value, Mapping):
        return kind(f"kernelmesh_{name}", meaning, value=value)
    family = kind(f"kernelmesh_{name}", meaning, labels=[label])
    for key, each in value.items():
        family.add_metric([key], each)
    return family


def status_metrics(status: Status) -> Iterator[Metric]:
    info = GaugeMetricFamily(
        "kernelmesh_info", "Who this is.", labels=["name", "method", "model_digest"]
    )
    info.add_metric([status.name, status.method, status.model_digest], 1)
    yield info
    yield counter("payload_bytes", "Encoded updates made here, once each.", status.payload_bits / 8)
    yield counter("sent_bytes", "Sent on links, with gRPC, TLS and TCP/IP.", status.wire_bytes)
    yield counter("sent_messages", "Frames sent on links.", status.messages_sent)
    yield counter("received_messages", "Frames received on links.", status.messages_received)
    yield gauge("peers_connected", "Members with an open link to this one.", status.peers_connected)
    yield gauge("origins", "Contributions in the ledger.", status.origins)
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


class _LoopCollector(Collector):
    """The HTTP server has its own threads, and only the event loop may touch the core."""

    def __init__(self, collect: Callable[[], Iterable[Metric]]) -> None:
        self._collect = collect
        self._loop = asyncio.get_running_loop()

    def collect(self) -> list[Metric]:
        async def on_loop() -> list[Metric]:
            return list(self._collect())

        return asyncio.run_coroutine_threadsafe(on_loop(), self._loop).result(_SCRAPE_TIMEOUT_S)


@asynccontextmanager
async def serve_metrics(
    address: Address, collect: Callable[[], Iterable[Metric]]
) -> AsyncIterator[None]:
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_LoopCollector(collect))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(address.port, address.host, registry)
    except OSError as error:
        raise InputError(f"cannot serve metrics on {address}: {error.strerror}") from error
    # A caller that says nothing would keep a thread for ever, and one that hangs up is no news.
    server.RequestHandlerClass.timeout = _SCRAPE_TIMEOUT_S  # type: ignore[attr-defined]
    server.handle_error = lambda *_: None  # type: ignore[method-assign]
    try:
        yield
    finally:
        # A scrape that is under way needs the loop.
        await asyncio.to_thread(server.shutdown)
        server.server_close()
