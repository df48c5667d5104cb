"""Which inputs matter, for those who show it again and again."""

import asyncio
import time

from kernelmesh.errors import InputError
from kernelmesh.member.centre import Centre
from kernelmesh.member.node import Node
from kernelmesh.service.explaining import explain

# Working it out takes many predictions, so it rests a hundred times as long as it took.
_REST_FACTOR, _LEAST_REST_S = 100, 5.0


class Importance:
    def __init__(self, member: Node | Centre) -> None:
        self.shares: dict[str, float] = {}  # largest first; empty if the model cannot say
        self._member = member
        self._asked = asyncio.Event()

    def ask(self) -> dict[str, float]:
        """The last shares that were worked out. Newer ones follow."""
        self._asked.set()
        return self.shares if self.shares.keys() <= {*self._member.model.schema.names} else {}

    async def run(self) -> None:
        while True:
            await self._asked.wait()
            started_at = time.process_time()
            self.shares = await shares_of(self._member)
            await asyncio.sleep(
                max(_LEAST_REST_S, _REST_FACTOR * (time.process_time() - started_at))
            )
            self._asked.clear()


async def shares_of(member: Node | Centre) -> dict[str, float]:
    names = member.model.schema.names  # a revision may come while this waits
    try:
        effects = (await explain(member)).importance().tolist()
    except InputError:
        return {}
    ranked = sorted(zip(effects, names, strict=True), reverse=True)
    return {name: effect / total for effect, name in ranked} if (total := sum(effects)) else {}
