"""Runs a node's searches for better features, and proposes what they find."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from kernelmesh.errors import InputError
from kernelmesh.member.advising import Adviser
from kernelmesh.member.node import Node
from kernelmesh.service.lifecycle import Service

log = logging.getLogger(__name__)

_PERIOD_S = 1.0


@asynccontextmanager
async def advising(service: Service, node: Node) -> AsyncIterator[None]:
    service.spawn(_advise(service, node, Adviser(node)))
    yield


async def _advise(service: Service, node: Node, adviser: Adviser) -> None:
    while True:
        await asyncio.sleep(_PERIOD_S)
        async with service.writer.lock:
            search, generation = adviser.due_search(), node.generations.latest
        recipe = await asyncio.to_thread(search) if search else None
        if recipe and node.generations.latest == generation:
            try:
                node.generations.refit(recipe, time.monotonic())
            except InputError as error:
                log.warning("Better features were found, but cannot be used: %s.", error)
            else:
                log.info("%s has found better features for the fleet.", node.name)
                service.driver.pump()
