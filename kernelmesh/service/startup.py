"""Turns a service's options into what it runs on."""

import asyncio
import os
import signal
from pathlib import Path
from random import Random
from typing import NamedTuple

from kernelmesh.errors import InputError
from kernelmesh.learners.base import Method
from kernelmesh.learners.registry import live_method
from kernelmesh.model.file import Model
from kernelmesh.replication.link.timing import Timing
from kernelmesh.service.heap import tune_heap
from kernelmesh.service.lifecycle import STOP_SIGNALS, Config
from kernelmesh.service.model_download import fetch_model
from kernelmesh.service.observe.logs import configure_logging
from kernelmesh.service.security.tls import Credentials, require_tls_off_loopback
from kernelmesh.service.storage.directory import kept_model
from kernelmesh.service.storage.model_file import read_model
from kernelmesh.service.storage.retention import Retention
from kernelmesh.service.transports.address import Address


class Startup(NamedTuple):
    model: Model
    method: Method
    timing: Timing
    config: Config


def fresh_rng() -> Random:
    """`Random()` would not wait for the kernel's entropy, which clones may lack as they boot."""
    return Random(os.urandom(32))


def start_up(
    model: Path | None,
    state: Path,
    listen: Address,
    metrics: Address | None,
    tls: Path | None,
    heartbeat: float,
    log_level: str,
    stop_with_stdin: bool,
    dial: tuple[Address, ...] = (),
    has_centre: bool = False,
    discover: bool = False,
    **retention: float,
) -> Startup:
    # Until a service has recovered its state it has nothing to save, however long that takes.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: os._exit(0))
    configure_logging(log_level)
    tune_heap()
    credentials = Credentials.load(tls) if tls else None
    for address in (listen, *dial):
        require_tls_off_loopback(address, credentials)
    config = Config(
        state, listen, metrics, credentials, dial, stop_with_stdin, Retention(**retention), discover
    )
    loaded = read_model(model) if model else kept_model(state) or _model_from_fleet(config)
    method = live_method(loaded.method)
    if has_centre:
        method.pooling_for_centre()
    return Startup(loaded, method, Timing.with_heartbeat(heartbeat), config)


def _model_from_fleet(config: Config) -> Model:
    if not (config.dial or config.discover):
        raise InputError(
            f"{config.state} holds no model yet, so pass --model with the file from `kernelmesh "
            "init` or `kernelmesh export -o model.km`; only a node with --peer, --fusion or "
            "--discover can get it from the fleet"
        )
    return asyncio.run(fetch_model(config))
