"""A thread for blocking calls. Handing one over costs half of what `run_in_executor` does."""

import asyncio
import queue
import threading
from collections.abc import Callable
from typing import Any

_Job = tuple[Callable[[Any], None], object, asyncio.Future[None]]


class Worker:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def run(self, call: Callable[[Any], None], argument: object) -> asyncio.Future[None]:
        """Calls run in order, even those whose futures are cancelled."""
        done = self._loop.create_future()
        self._jobs.put((call, argument, done))
        return done

    def close(self) -> None:
        """Wait for the calls that are under way."""
        self._jobs.put(None)
        self._thread.join()

    def _work(self) -> None:
        while job := self._jobs.get():
            self._do(*job)
            del job  # it may be a large snapshot, and the next job may be long in coming

    def _do(
        self, call: Callable[[Any], None], argument: object, done: asyncio.Future[None]
    ) -> None:
        try:
            call(argument)
        except Exception as error:
            self._loop.call_soon_threadsafe(_finish, done, error)
        else:
            self._loop.call_soon_threadsafe(_finish, done, None)


def _finish(done: asyncio.Future[None], error: Exception | None) -> None:
    if done.cancelled():
        return
    if error:
        done.set_exception(error)
    else:
        done.set_result(None)
