"""Everything that the simulator can run: the live methods, their rivals and the yardsticks."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module

import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.learners.base import Method
from kernelmesh.learners.registry import DEFAULT_METHOD, LIVE_METHODS, WATCH_METHOD, live_method
from kernelmesh.learners.settings import parse_settings
from kernelmesh.schema.schema import Job
from kernelmesh.sim.network import Network
from kernelmesh.sim.result import Result
from kernelmesh.sim.simulator import DEFAULT_INTERVAL_S, simulate
from kernelmesh.sim.stream import Stream
from kernelmesh.sim.topology import MEDIA, WITH_CENTRE

_RIVALS = ("rff-dokl", "gppm", "rf-admm")
_YARDSTICKS = ("local", "pooled", "last-label")
_UNLINKED = ("local", "last-label")
CONTENDERS = (*LIVE_METHODS, *_RIVALS, *_YARDSTICKS)


def method_named(name: str, watching: bool = False) -> Method:
    if watching:
        if name not in (DEFAULT_METHOD, WATCH_METHOD, "local"):
            raise InputError("--watch has a method of its own; compare it only with `local`")
        return replace(live_method(WATCH_METHOD), name="local" if name == "local" else WATCH_METHOD)
    if name not in CONTENDERS:
        raise InputError(f"unknown method {name!r}; choose from {', '.join(CONTENDERS)}")
    if name in LIVE_METHODS:
        return live_method(name)
    if name == "local":
        return replace(live_method(DEFAULT_METHOD), name=name)
    method: Method = import_module(f"kernelmesh_research.baselines.{name.replace('-', '_')}").METHOD
    return method


def check(method: Method, options: Mapping[str, object], topology: str) -> None:
    """Refuse what could not run, before time is spent on reading a file or on other methods."""
    parse_settings(method.settings, options)
    if topology in WITH_CENTRE and method.name not in _YARDSTICKS:
        method.pooling_for_centre()
    if topology in MEDIA and method.name not in _YARDSTICKS and not method.pooling:
        raise InputError(f"{method.name} shares no model, so it cannot use datagrams")


def run(
    name: str,
    stream: Stream,
    options: Mapping[str, object],
    topology: str = "mesh",
    interval_s: float = DEFAULT_INTERVAL_S,
    after_round: Callable[[int, Network], None] | None = None,
) -> Result:
    """The yardsticks ignore `topology`, and `after_round` sees `pooled` as a fleet of one node."""
    method = method_named(name, stream.schema.job == Job.WATCH)
    if name == "pooled":
        gathered = replace(stream, owners=np.zeros_like(stream.owners), nodes=1, positions=())
        result = simulate(gathered, method, options, None, interval_s, after_round)
        result.stream, result.messages = stream, len(stream.batch)
    elif name in _UNLINKED:
        result = simulate(stream, method, options, None, interval_s, after_round)
        # What a node publishes to its own ledger goes nowhere.
        result.bits_so_far[:] = result.payload_bits = 0
    else:
        result = simulate(stream, method, options, topology, interval_s, after_round)
    return result
