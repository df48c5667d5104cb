"""A simulated field of cheap gas sensors, for trying kernelmesh without any data."""

import numpy as np

from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.sim.stream import Stream

FIELD_DESCRIPTION = "simulated gas sensors (not real data)"
_INPUTS = ("gas_cell", "ozone_cell", "temperature", "humidity")


def simulated_field(rows: int, nodes: int = 20, seed: int = 0) -> Stream:
    """Each node has two electrochemical cells and a thermometer, beside a reference instrument.

    The gas cell saturates, drifts with temperature, is damped by humidity and also responds to
    ozone. No node sees all of that alone, since each has its own climate and pollution.
    """
    sites, rng = np.random.default_rng(0), np.random.default_rng(seed)
    owners = np.arange(rows) % nodes
    climate, dampness, traffic = sites.normal(size=(3, nodes))[:, owners]

    temperature = 16 + 4 * climate + rng.normal(0, 7, rows)
    humidity = np.clip(80 + 8 * dampness - 1.2 * temperature + rng.normal(0, 14, rows), 5, 100)
    no2 = np.exp(3.2 + 0.2 * traffic + rng.normal(0, 0.45, rows))
    ozone = np.exp(3.3 + 0.03 * temperature + rng.normal(0, 0.35, rows))

    sensitivity = 1 - 0.45 / (1 + np.exp((70 - humidity) / 6))
    baseline = 25 * np.sin(temperature / 5) + 6 * np.exp(temperature / 15)
    gas_cell = 420 * sensitivity * np.tanh((no2 + 0.25 * ozone) / 130) + baseline
    ozone_cell = 2.2 * ozone + 0.6 * temperature
    readings = np.column_stack([gas_cell, ozone_cell, temperature, humidity])
    readings += rng.normal(size=readings.shape) * (2.0, 2.0, 0.2, 1.0)

    schema = Schema(tuple(map(Input, _INPUTS)), "no2")
    return Stream(schema, Batch(readings, no2 + rng.normal(0, 0.5, rows)), owners, nodes)
