"""Runs a node's searches for better features, and proposes what they find."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from kernelmesh.errors import InputError
from kernelmesh.learners.base import Search
from kernelmesh.member.advising import Adviser
from kernelmesh.member.node import Node
from kernelmesh.model.recipe import Recipe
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
            search = adviser.due_search(time.monotonic())
        recipe = await asyncio.to_thread(_find, search, node) if search else None
        if recipe and adviser.propose(recipe, time.monotonic()):
            log.info("%s has found better features for the fleet.", node.name)
            service.driver.pump()


def _find(search: Search, node: Node) -> Recipe | None:
    """It changes nothing, so if it fails the node can go on with the features that it has."""
    try:
        if recipe := search():
            # This derives the model, which would keep predictions waiting if `propose` had to.
            node.generations.refit(recipe, time.monotonic(), dry_run=True)
        return recipe
    except InputError as error:
        log.warning("Better features were found, but cannot be used: %s.", error)
    except Exception:
        log.exception("The search for better features failed.")
    return None
