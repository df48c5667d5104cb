"""Made-up sites, and nodes that do each job on them."""

from functools import cache
from random import Random

import numpy as np

from kernelmesh.learners.base import Estimate, NodeContext
from kernelmesh.learners.registry import live_method
from kernelmesh.member.node import Node
from kernelmesh.member.streams import build_model
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema

HOUR = 3600.0
START = 472_000 * HOUR
PUMP = Schema(tuple(map(Input, ("flow", "pressure", "current"))), "", time="time", site="site")


def building(days, seed=0, site="", size=1.0):
    """Hourly load with working days and slow drift. Its input shows the drift two hours early."""
    rng, hours = np.random.default_rng(seed), np.arange(24 * days)
    cycle = np.sin(2 * np.pi * (hours + seed) / 24).clip(0) * np.where(hours % 168 < 120, 6, 2)
    drift = np.convolve(rng.normal(0, 0.3, len(hours) + 31), 0.85 ** np.arange(30), "valid")
    load = size * (10 + cycle + drift[:-2] + rng.normal(0, 0.1, len(hours)))
    return Batch(drift[2:, None], load, (), START + HOUR * hours, (site,) * len(hours))


def pump(rows, seed=0, site=""):
    """Three inputs that follow one daily demand, each with noise of its own."""
    rng = np.random.default_rng(seed)
    demand = np.sin(2 * np.pi * np.arange(rows) / 24) + rng.normal(0, 0.5, rows)
    inputs = [30, 2, 5] + (demand[:, None] + rng.normal(0, 0.3, (rows, 3))) * [4, 0.1, 0.5]
    return Batch(inputs, np.full(rows, np.nan), sites=(site,) * rows)


def interleaved(*batches):
    order = np.argsort(np.concatenate([np.arange(len(each)) for each in batches]), kind="stable")
    return Batch.join(batches)[order]


@cache
def forecast_model(*horizons):
    schema = Schema((Input("weather"),), "kwh", (), (), "time", "site", HOUR, horizons)
    return build_model(live_method("consensus"), schema, building(1), {})


@cache
def watch_model():
    return build_model(live_method("watch"), PUMP, pump(200, seed=99), {})


def node_of(model):
    return Node(model, live_method(model.method), NodeContext("lone", Random(0)))


def restored(node):
    successor = node_of(node.model)
    successor.replica.load(node.replica.save())
    successor.load(node.save())
    return successor


def served(node, batch, size=500):
    parts = (batch[start : start + size] for start in range(0, len(batch), size))
    return Estimate.join([node.learn(part, 0.0).estimate for part in parts])
