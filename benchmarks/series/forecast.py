"""Forecasting, beside LightGBM on a server that has every site's raw readings.

Run: python -m benchmarks.series.forecast DATA [fleet] [lightgbm] [chronos] [newcomers] [gateway]
DATA is the directory of sets that docs/results/series.md lists. `chronos` runs only if named, and
needs the package chronos-forecasting.
"""

import sys
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelmesh.cli.job_options import read_for_job
from kernelmesh.embedded import Learner
from kernelmesh.learners.registry import live_method
from kernelmesh.member.streams import build_model
from kernelmesh.schema.batch import Batch
from kernelmesh.series.planning import Plan
from kernelmesh.series.steps import DAY_S, count_steps, site_numbers
from kernelmesh.sim.forecast_scores import Series, score_forecasts
from kernelmesh.sim.network import Network
from kernelmesh.sim.simulator import simulate
from kernelmesh.sim.stream import deal
from kernelmesh.tables.reading import Reading

CONSENSUS = live_method("consensus")
# Each set's target, horizons and length in days.
SETS = {
    "cambridge_buildings": ("kwh", "1h,6h,24h", 365),
    "solar_inverters": ("ac_power", "15min,6h,24h", 34),
    "ett_hourly": ("ot", "1h,6h,24h", 730),
}
REFITS = 4  # of LightGBM, over the second half
CHRONOS_ORIGINS, CHRONOS_CONTEXT = 1000, 1024
_RESULTS = {}


def load(data, name):
    target, horizons, days = SETS[name]
    path = data / f"fleets/{name}.csv.gz"
    dataset = read_for_job(path, [target], Plan(horizons), Reading(time="time"), site="site")
    batch = dataset.batch
    return dataset.schema, batch[np.flatnonzero(batch.times < batch.times[0] + days * DAY_S)]


def show(figures, form=".3f"):
    return " ".join(format(each, form) for each in figures)


def run_fleet(schema, batch):
    if schema not in _RESULTS:
        _RESULTS[schema] = simulate(deal(schema, batch, sites=site_numbers(batch)), CONSENSUS)
    return _RESULTS[schema]


def fleet(schema, batch):
    result = run_fleet(schema, batch)
    scores = score_forecasts(schema, result.stream.batch, result.served).values()
    return (
        f"error {show(each.relative_error for each in scores)}; "
        f"coverage {show(each.coverage for each in scores)}; "
        f"{result.payload_bits / len(batch):.1f} bits and "
        f"{1e6 * result.cpu_seconds / len(batch):.0f} CPU µs a reading"
    )


def lightgbm(schema, batch):
    """Absolute loss and default settings, on lags in units of each site's daily change."""
    from lightgbm import Dataset, train

    series, day = Series(batch, schema.step_s), round(DAY_S / schema.step_s)
    now, half, errors = batch.labels, len(batch) // 2, []
    changes = np.abs(now - series.ahead(-day))[:half]
    scale = np.array(
        [np.nanmean(changes[series.sites[:half] == at]) for at in np.unique(series.sites)]
    )
    scale = scale[series.sites]
    for steps in count_steps(schema.horizons, schema.step_s):
        ago = [days * day for days in (1, 2, 3, 4, 5, 6, 7, 14, 21)]
        lags = {1, 2, 3, 6, 12, *ago, *(each - steps for each in ago)} - {0}
        due = batch.times + steps * schema.step_s
        inputs = np.column_stack(
            [(series.ahead(-lag) - now) / scale for lag in sorted(lags)]
            + [now / scale, due % DAY_S, due // DAY_S % 7, series.sites, batch.inputs]
        )
        labels, forecasts = (series.ahead(steps) - now) / scale, np.full(len(batch), np.nan)
        for rows in np.array_split(np.arange(half, len(batch)), REFITS):
            known = (due <= batch.times[rows[0]]) & ~np.isnan(labels)
            model = train({"objective": "l1", "verbose": -1}, Dataset(inputs[known], labels[known]))
            forecasts[rows] = now[rows] + scale[rows] * model.predict(inputs[rows])
        errors.append(series.score(steps, forecasts).relative_error)
    return f"error {show(errors)}"


def chronos(schema, batch):
    """Chronos-Bolt (small) and the fleet on one sample of origins, within its reach of 64 steps."""
    import torch
    from chronos import BaseChronosPipeline

    result = run_fleet(schema, batch)
    batch, model = (
        result.stream.batch,
        BaseChronosPipeline.from_pretrained("amazon/chronos-bolt-small"),
    )
    series, half = Series(batch, schema.step_s), len(batch) // 2
    rows = half + np.random.default_rng(0).choice(half, CHRONOS_ORIGINS, replace=False)
    medians = np.full((len(batch), 64), np.nan)
    for part in np.array_split(rows, 40):
        pasts = [
            batch.labels[: row + 1][series.sites[: row + 1] == series.sites[row]] for row in part
        ]
        contexts = [torch.tensor(past[-CHRONOS_CONTEXT:], dtype=torch.float32) for past in pasts]
        medians[part] = model.predict_quantiles(contexts, 64, [0.5])[0][..., 0].numpy()
    theirs, ours = [], []
    for at, steps in enumerate(count_steps(schema.horizons, schema.step_s)):
        if steps <= 64:
            sampled = medians[:, steps - 1]
            theirs.append(series.score(steps, sampled).relative_error)
            ours.append(series.score(steps, result.values[:, at] + 0 * sampled).relative_error)
    return f"error {show(theirs)}; the fleet's on the same origins {show(ours)}"


def newcomers(schema, batch):
    """Every other site joins after 24 days with two days of history, and is scored for a week."""
    sites, days = site_numbers(batch), (batch.times - batch.times[0]) / DAY_S
    model = build_model(CONSENSUS, schema, batch, {})
    ratios = []
    for site in range(1, sites.max() + 1, 2):
        network = Network(model, CONSENSUS, 2, "mesh")
        if not ratios:
            network.nodes[0].learn(
                batch[np.flatnonzero((sites % 2 == 0) & (days < 24))], network.now
            )
            network.settle()
            fleets_state = network.nodes[1].replica.save()
        network.nodes[1].replica.load(fleets_state)
        own = batch[np.flatnonzero((sites == site) & (days >= 22) & (days < 31))]
        series, errors = Series(own, schema.step_s), []
        outcomes = np.column_stack(
            [*map(series.ahead, count_steps(schema.horizons, schema.step_s))]
        )
        for node in (network.nodes[1], Network(model, CONSENSUS, 1, None).nodes[0]):
            values = node.learn(own, network.now).estimate.values
            errors.append(np.nanmean(np.abs(values - outcomes)[len(own) * 2 // 9 :], axis=0))
        ratios.append(errors[0] / errors[1])
    return f"error in the fleet over error alone {show(np.mean(ratios, axis=0), '.2f')}"


def gateway(schema, batch):
    """One node with 1,000 sites, each a copy of the first."""
    learner = Learner.from_model(build_model(CONSENSUS, schema, batch, {}))
    names = tuple(map(str, range(1000)))
    first = batch[np.flatnonzero(site_numbers(batch) == 0)]
    rounds = [replace(Batch.join([first[at : at + 1]] * 1000), sites=names) for at in range(4)]
    node = learner._node
    tracemalloc.start()
    node.learn(rounds[0], 0.0)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    started = time.process_time()
    node.learn(rounds[1], 0.0)
    batched = time.process_time()
    for row in range(1000):
        node.learn(rounds[2][row : row + 1], 0.0)
    singly = time.process_time() - batched
    return (
        f"{held / 1e6:.0f} MB; ms a reading: {batched - started:.2f} batched, {singly:.2f} singly"
    )


if __name__ == "__main__":
    studies = {each.__name__: each for each in (fleet, lightgbm, newcomers, gateway, chronos)}
    for name in SETS:
        loaded = load(Path(sys.argv[1]), name)
        for study in sys.argv[2:] or list(studies)[:-1]:
            print(f"{name}, {study}: {studies[study](*loaded)}", flush=True)
