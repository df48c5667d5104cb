"""A restart, a refit and `forget`, with a tenth of the archive and with all of it.

Run: python -m benchmarks.field.refits [ROWS ...]
"""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from kernelmesh.client import Client
from kernelmesh.learners.registry import live_method
from kernelmesh.member.streams import build_model
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema
from tests.field.load import resident_mb
from tests.support.fleet import eventually, running_fleet

SCHEMA = Schema(tuple(Input(f"x{at}") for at in range(10)), "y")
FULL_ROWS = 2_880_000  # of 88 bytes each, which the default 256 MB just holds
MESSAGE_ROWS, KILLS = 2000, 5


def make_rows(count, seed):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(count, 10))
    return Batch(inputs, np.sin(inputs[:, 0]) + inputs[:, 1] ** 2 + rng.normal(0, 0.1, count))


def restart_s(node, stop):
    """From the start of the process to its first prediction."""
    stop()
    started_at = time.perf_counter()
    node.start().predict(make_rows(1, 0))
    return time.perf_counter() - started_at


def under_load(node, title, work):
    """One client asks for predictions and another sends samples, each about 100 times a second."""
    is_done, row = threading.Event(), make_rows(1, 0)

    def longest_wait_s(call):
        longest = 0.0
        while not is_done.wait(0.01):
            asked_at = time.perf_counter()
            call(row)
            longest = max(longest, time.perf_counter() - asked_at)
            peaks.append(resident_mb(node))
        return longest

    peaks, started_at = [], time.perf_counter()
    with ThreadPoolExecutor() as threads:
        waits = [threads.submit(longest_wait_s, call) for call in (node.predict, node.learn)]
        try:
            work()
        finally:
            is_done.set()
    print(
        f"  {title}: {time.perf_counter() - started_at:.1f} s and {max(peaks):.0f} MB; a prediction"
        f" waited at most {waits[0].result():.2f} s, and a sample {waits[1].result():.2f} s"
    )


def measure(fleet, rows):
    model = build_model(live_method("consensus"), SCHEMA, make_rows(1000, 0), {})
    fleet.use_model(model)
    node, restarts = fleet.add("a"), []
    messages = range(rows // MESSAGE_ROWS)
    kills = set(np.random.default_rng(0).choice(messages, KILLS, replace=False).tolist())
    for number in messages:
        if number == len(messages) * 9 // 10:
            last_tenth = time.time()
        node.learn(make_rows(MESSAGE_ROWS, number))
        if number in kills:
            restarts.append(restart_s(node, node.kill))
    print(f"{rows:,} rows, {node.status().state_bytes / 1e6:.0f} MB on disk")
    print(f"  restart after a kill at full speed: {min(restarts):.2f} to {max(restarts):.2f} s")
    time.sleep(6)
    print(f"  after a kill 6 s later: {restart_s(node, node.kill):.2f} s")
    print(f"  after a stop: {restart_s(node, node.stop):.2f} s")

    def refit():
        client.revise(add=["new"])
        eventually(lambda: node.status().generation > generation, timeout_s=3600)

    with Client(node.address) as client:
        generation = node.status().generation
        under_load(node, "refit", refit)
        under_load(node, "forget", lambda: client.forget(last_tenth, drop_older=True))


if __name__ == "__main__":
    for rows in map(int, sys.argv[1:] or (FULL_ROWS // 10, FULL_ROWS)):
        with running_fleet() as fleet:
            measure(fleet, rows)
