"""Serves metrics over HTTP."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from kernelmesh.errors import InputError
from kernelmesh.service.observe.metrics import Metric
from kernelmesh.service.transports.address import Address

_SCRAPE_TIMEOUT_S = 10.0
_Family = CounterMetricFamily | GaugeMetricFamily


def _family(metric: Metric) -> _Family:
    kind = CounterMetricFamily if metric.is_counter else GaugeMetricFamily
    family = kind(f"kernelmesh_{metric.name}", metric.meaning, labels=metric.labels)
    for labels, value in metric.series.items():
        family.add_metric(labels, value)
    return family


class _LoopCollector(Collector):
    """The HTTP server has its own threads, and only the event loop may touch the core."""

    def __init__(self, collect: Callable[[], Iterable[Metric]]) -> None:
        self._collect = collect
        self._loop = asyncio.get_running_loop()

    def collect(self) -> list[_Family]:
        async def on_loop() -> list[_Family]:
            return [_family(metric) for metric in self._collect()]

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
