"""Kills a node again and again while three producers feed it."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from tests.support.fleet import make_batch, wait_for_agreement


class Producer:
    """Sends numbered batches, and repeats one until it has been acknowledged."""

    def __init__(self, name, most_rows, seed):
        self.name = name
        self.acknowledged = self.duplicates = 0
        self._most_rows = most_rows
        self._rng = random.Random(seed)
        self._sequence = 0
        self._next()

    def send(self, node):
        receipt = node.learn(self.batch, producer=self.name, sequence=self._sequence)
        self.acknowledged += len(self.batch)
        self.duplicates += receipt.duplicate
        self._next()

    def send_until_cut_off(self, node):
        try:
            while True:
                self.send(node)
        except grpc.RpcError:
            pass

    def _next(self):
        self._sequence += 1
        rows = self._rng.randint(1, self._most_rows)
        self.batch = make_batch(rows, self._rng.getrandbits(32))


def kill_under_load(fleet, kills, seed=0, on_progress=lambda tally: None):
    """Checks the count after every kill under load. Every fifth kill comes during start-up."""
    rng = random.Random(seed)
    witness = fleet.add("witness")
    victim = fleet.add("victim", peers=[witness], start=False)
    producers = [Producer(f"p{rows}", rows, rng.random()) for rows in (1, 30, 500)]
    tally = Counter()
    for kill in range(kills):
        if kill % 5 == 4:
            _kill_while_starting(victim, rng)
            tally["kills during start-up"] += 1
            continue
        _restart_and_check(victim, producers)
        on_progress(tally)
        with ThreadPoolExecutor() as pool:
            feeds = [pool.submit(each.send_until_cut_off, victim) for each in producers]
            time.sleep(rng.uniform(0, 0.25))
            victim.popen.kill()
            for feed in feeds:
                feed.result()
        victim.kill()
        tally["kills under load"] += 1
    _restart_and_check(victim, producers)
    wait_for_agreement(victim, witness)
    assert not victim.status().problems
    assert witness.error_on(make_batch(300, seed=1)) < 0.2
    tally["samples"] = victim.status().samples
    tally["retries that were already on disk"] = sum(each.duplicates for each in producers)
    return tally


def _restart_and_check(victim, producers):
    assert victim.start().status().samples >= sum(each.acknowledged for each in producers)
    for producer in producers:
        producer.send(victim)
    assert victim.status().samples == sum(each.acknowledged for each in producers)


def _kill_while_starting(victim, rng):
    """Aims at recovery and the first snapshot, which follow the opening of the state."""
    victim.start(wait=False)
    while victim.popen.poll() is None and not has_opened_state(victim):
        time.sleep(0.002)
    time.sleep(rng.uniform(0, 0.05))
    assert victim.kill() == -9


def has_opened_state(process):
    return f" {process.popen.pid} " in Path("/proc/locks").read_text()
