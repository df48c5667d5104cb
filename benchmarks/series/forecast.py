"""Forecasting, beside LightGBM on a server that has every site's raw readings.

Run: python -m benchmarks.series.forecast DATA [SET...] [STUDY...]
DATA is the directory of sets that docs/results/series.md lists. The studies are fleet, lightgbm,
newcomers and gateway; and chronos and speed, which run only if named and need chronos-forecasting.
"""

import re
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import cycle, islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.speed.fleet import resident_bytes
from benchmarks.speed.one_node import running_node
from kernelmesh.cli.job_options import read_for_job
from kernelmesh.client import Client
from kernelmesh.embedded import Learner
from kernelmesh.learners.registry import live_method
from kernelmesh.member.streams import build_model
from kernelmesh.series.planning import Plan
from kernelmesh.series.steps import DAY_S, count_steps, site_numbers
from kernelmesh.sim.forecast_scores import Series, score_forecasts
from kernelmesh.sim.network import Network
from kernelmesh.sim.ports import free_address
from kernelmesh.sim.simulator import simulate
from kernelmesh.sim.stream import deal
from kernelmesh.tables.reading import Reading

CONSENSUS = live_method("consensus")
# Each set's target, horizons and length in days.
SETS = {
    "cambridge_buildings": ("kwh", "1h,6h,24h", 365),
    "solar_inverters": ("ac_power", "15min,6h,24h", 34),
    "ett_hourly": ("ot", "1h,6h,24h", 730),
    "sites-beijing": ("target", "1h,6h,24h", 180),
}
REFITS = 4  # of LightGBM, over the second half
CHRONOS_ORIGINS, CHRONOS_CONTEXT = 1000, 1024
NEWCOMERS, FIRST_JOIN_DAY, DAYS_BETWEEN_JOINS = 32, 14, 23
_RESULTS = {}


def load(data, name):
    target, horizons, days = SETS[name]
    if (path := data / f"fleets/{name}.csv.gz").exists():
        dataset = read_for_job(path, [target], Plan(horizons), Reading(time="time"), site="site")
        schema, batch = dataset.schema, dataset.batch
    else:
        schema, batch = timed_by_hour(data / f"{name}.csv.gz", target, horizons)
    return schema, batch[np.flatnonzero(batch.times < batch.times[0] + days * DAY_S)]


def timed_by_hour(path, target, horizons):
    """For a set whose first two inputs are the month and the hour. A gap's whole days are lost."""
    dataset = read_for_job(path, [target], Plan(horizons, step="1h"), Reading(), site="site")
    schema, batch, sites = dataset.schema, dataset.batch, site_numbers(dataset.batch)
    assert schema.names[:2] == ("month", "hour")
    times = np.zeros(len(batch))
    for site in np.unique(sites):
        hours = batch.inputs[sites == site, 1]
        times[sites == site] = 3600 * (hours + 24 * (np.diff(hours, prepend=-1) <= 0).cumsum())
    batch = replace(batch, inputs=batch.inputs[:, 2:], times=times)
    return replace(schema, inputs=schema.inputs[2:]), batch[np.argsort(times, kind="stable")]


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


def newcomers(schema, batch):
    """Half of the sites are the fleet, and then the other half. The rest join on several days.

    A newcomer brings two days of history, and is scored over its next week.
    """
    sites, days = site_numbers(batch), (batch.times - batch.times[0]) / DAY_S
    model, errors = build_model(CONSENSUS, schema, batch, {}), []
    for half in (0, 1):
        network, others = Network(model, CONSENSUS, 2, "mesh"), np.unique(sites[sites % 2 != half])
        each_time, waiting = min(len(others), 4), cycle(others)
        joins = NEWCOMERS // 2 // each_time
        last = min(FIRST_JOIN_DAY + (joins - 1) * DAYS_BETWEEN_JOINS, days.max() - 7)
        for since, join in pairwise([0, *np.linspace(FIRST_JOIN_DAY, last, joins).round()]):
            is_due = (sites % 2 == half) & (since <= days) & (days < join)
            network.nodes[0].learn(batch[np.flatnonzero(is_due)], network.now)
            network.settle()
            for site in islice(waiting, each_time):
                joining, lone = Network(model, CONSENSUS, 2, "mesh").nodes[::-1]
                joining.replica.load(network.nodes[1].replica.save())
                own = np.flatnonzero((sites == site) & (join - 2 <= days) & (days < join + 7))
                errors.append(first_week(schema, batch[own], days[own] >= join, joining, lone))
    ratios = np.array(errors)[:, 0] / np.array(errors)[:, 1]
    in_fleet, alone, last_value = np.exp(np.log(errors).mean(axis=0))
    return (
        f"in the fleet {show(in_fleet)}; alone {show(alone)}; last value {show(last_value)}; "
        f"ratio {show(in_fleet / alone, '.2f')} "
        f"± {show(np.log(ratios).std(axis=0) / len(ratios) ** 0.5, '.2f')}; "
        f"gains in {show((ratios < 1).sum(axis=0), 'd')} of {len(ratios)}"
    )


def first_week(schema, own, is_scored, *nodes):
    """(nodes and then the last value, horizons): errors, over that of repeating the latest day."""
    series, day = Series(own, schema.step_s), round(DAY_S / schema.step_s)
    steps = count_steps(schema.horizons, schema.step_s)
    outcomes = np.column_stack([series.ahead(each) for each in steps])
    forecasts = [node.learn(own, 0.0).estimate.values for node in nodes]
    forecasts.append(np.tile(own.labels[:, None], len(steps)))
    forecasts.append(np.column_stack([series.ahead(each % -day) for each in steps]))
    errors = np.abs(np.array(forecasts) - outcomes)[:, is_scored]
    totals = np.where(np.isnan(errors).any(axis=0), 0, errors).sum(axis=1)
    return totals[:-1] / totals[-1]


def load_chronos():
    """Returns a function from pasts to their medians over the next 64 steps, on one thread."""
    import torch
    from chronos import BaseChronosPipeline

    torch.set_num_threads(1)
    model = BaseChronosPipeline.from_pretrained("amazon/chronos-bolt-small")

    def forecast(pasts):
        contexts = [torch.tensor(past[-CHRONOS_CONTEXT:], dtype=torch.float32) for past in pasts]
        return model.predict_quantiles(contexts, 64, [0.5])[0][..., 0].numpy()

    return forecast


def chronos(schema, batch):
    """Chronos-Bolt (small) and the fleet on one sample of origins, within its reach of 64 steps."""
    result, forecast = run_fleet(schema, batch), load_chronos()
    batch = result.stream.batch
    series, half = Series(batch, schema.step_s), len(batch) // 2
    rows = half + np.random.default_rng(0).choice(half, CHRONOS_ORIGINS, replace=False)
    medians = np.full((len(batch), 64), np.nan)
    for part in np.array_split(rows, 40):
        medians[part] = forecast(
            batch.labels[: row + 1][series.sites[: row + 1] == series.sites[row]] for row in part
        )
    theirs, ours = [], []
    for at, steps in enumerate(count_steps(schema.horizons, schema.step_s)):
        if steps <= 64:
            sampled = medians[:, steps - 1]
            theirs.append(series.score(steps, sampled).relative_error)
            ours.append(series.score(steps, result.values[:, at] + 0 * sampled).relative_error)
    return f"error {show(theirs)}; the fleet's on the same origins {show(ours)}"


def columns(schema, batch):
    keys = {schema.time: batch.times, schema.site: batch.sites, schema.target: batch.labels}
    return keys | dict(zip(schema.names, batch.inputs.T, strict=True))


def records(schema, batch):
    table = {name: np.asarray(column).tolist() for name, column in columns(schema, batch).items()}
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def ms_each(call, arguments, readings=1, clock=time.process_time):
    started = clock()
    for each in arguments:
        call(each)
    return 1e3 * (clock() - started) / len(arguments) / readings


def speed(schema, batch):
    """CPU ms a reading, learning included. All are timed in turn, five times."""
    model, forecast = build_model(CONSENSUS, schema, batch, {}), load_chronos()
    learner, past = Learner.from_model(model), batch.labels[:CHRONOS_CONTEXT]
    learner.learn_many(columns(schema, batch[:5000]))
    with running_node(model) as node, Client(node.address) as client:
        send, figures = partial(client.learn, predict=True), []
        send(columns(schema, batch[:5000]))
        for start in range(5000, 11_000, 1200):
            many = [columns(schema, batch[start : start + 1000])]
            singles = records(schema, batch[start + 1000 : start + 1200])
            figures.append(
                [
                    *(ms_each(forecast, [[past] * 10], 10), ms_each(forecast, [[past]] * 2)),
                    *(ms_each(learner.learn_many, many, 1000), ms_each(learner.learn_one, singles)),
                    ms_each(send, many, 1000, node.cpu_s),
                    ms_each(send, singles, 1, node.cpu_s),
                ]
            )
    names, medians = ("Chronos-Bolt", "embedded", "node"), np.median(figures, axis=0).reshape(3, 2)
    pairs = (f"{name} {show(each)}" for name, each in zip(names, medians, strict=True))
    return f"ms a reading, in batches and singly: {'; '.join(pairs)}"


def gateway(schema, batch):
    """A real node with metrics on, whose sites are copies of one. A backup makes it save."""
    first, lines = batch[np.flatnonzero(site_numbers(batch) == 0)], []
    model, day = build_model(CONSENSUS, schema, batch, {}), round(DAY_S / schema.step_s)
    for sites, steps in ((100, 20), (1000, 20), (100, 200)):
        names = tuple(map(str, range(sites)))
        # A site is learned from once it has two days, which these rows give it.
        places = [*range(0, 3 * day, day // 4), *range(3 * day, 3 * day + steps)]
        rounds = [columns(schema, replace(first[np.full(sites, at)], sites=names)) for at in places]
        with running_node(model, f"--metrics={free_address()}") as node:
            with Client(node.address) as client:
                ms = ms_each(client.learn, rounds, sites, node.cpu_s)
            working = resident_bytes(node.process.pid)
            with TemporaryDirectory() as folder:
                backup = ["backup", f"--node={node.address}", f"--output={folder}/backup"]
                subprocess.run([sys.executable, "-m", "kernelmesh", *backup], check=True)
            status = Path(f"/proc/{node.process.pid}/status").read_text()
            peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
        lines.append(
            f"{sites} sites by {len(rounds)} readings: {ms:.2f} ms a reading, "
            f"{working / 1e6:.0f} MB, and {peak / 1e6:.0f} MB at the peak"
        )
    return "; ".join(lines)


if __name__ == "__main__":
    studies = {
        each.__name__: each for each in (fleet, lightgbm, newcomers, gateway, chronos, speed)
    }
    for name in [each for each in SETS if each in sys.argv] or SETS:
        loaded = load(Path(sys.argv[1]), name)
        for study in [each for each in studies if each in sys.argv] or list(studies)[:-2]:
            print(f"{name}, {study}: {studies[study](*loaded)}", flush=True)
