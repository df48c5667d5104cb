"""A node's latency and memory while its peer is in trouble. Run: python -m benchmarks.field.peers

It runs omkl, which publishes at every sample and so leans hardest on its links.
"""

import signal
import threading
import time
from contextlib import contextmanager, nullcontext

import numpy as np

from kernelmesh.sim.ports import free_address
from tests.field.load import resident_mb
from tests.support.fleet import make_batch, make_model, running_fleet, wait_for_agreement

CALLS = 1500


@contextmanager
def frozen(peer):
    peer.popen.send_signal(signal.SIGSTOP)
    yield
    peer.popen.send_signal(signal.SIGCONT)


@contextmanager
def slow(peer):
    """It runs for a twentieth of the time."""
    done = threading.Event()

    def throttle():
        while not done.wait(0.01):
            with frozen(peer):
                time.sleep(0.19)

    thread = threading.Thread(target=throttle)
    thread.start()
    yield
    done.set()
    thread.join()


@contextmanager
def away_and_moved(peer):
    peer.kill()
    yield
    peer.address = free_address()
    peer.start()


def latencies_ms(call):
    seconds = []
    for seed in range(CALLS):
        batch, started = make_batch(1, seed), time.perf_counter()
        call(batch)
        seconds.append(time.perf_counter() - started)
    return "{:.2f} / {:.1f}".format(*1000 * np.percentile(seconds, [50, 99]))


if __name__ == "__main__":
    with running_fleet() as fleet:
        fleet.use_model(make_model("omkl", nodes=3))
        node = fleet.add("node")
        other = fleet.add("other", peers=[node])
        peer = fleet.add("peer", peers=[node, other])
        print("peer | learn ms, median / p99 | predict ms, median / p99 | MB")
        for trouble in (nullcontext, frozen, slow, away_and_moved, nullcontext):
            with trouble(peer):
                row = [latencies_ms(node.learn), latencies_ms(node.predict)]
                name = "healthy" if trouble is nullcontext else trouble.__name__
                print(name, *row, f"{resident_mb(node):.1f}", sep=" | ")
            wait_for_agreement(node, other, peer)
