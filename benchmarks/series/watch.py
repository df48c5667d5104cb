"""Watching, beside River's half-space trees and an isolation forest.

Run: python -m benchmarks.series.watch DATA [finds] [speed] [growth] [gateway]
DATA is the directory of sets that docs/results/series.md lists.
"""

import copy
import pickle
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from river import anomaly, preprocessing
from sklearn.ensemble import IsolationForest

from kernelmesh.client import Client
from kernelmesh.embedded import Learner
from tests.support.fleet import running_fleet

SKAB_TRAINING_ROWS, SKAB_FALSE_ALARMS = 400, 0.135
SAMPLE_ROWS, ONSETS = 400, 3
# Each takes a column from the onset, two deviations up or down, and the fortnights since the onset.
FAULTS = {
    "offset": lambda x, size, fortnights: x + size,
    "gain": lambda x, size, fortnights: x / 2,
    "stuck": lambda x, size, fortnights: np.full(len(x), x[~np.isnan(x)][0]),
    "drift": lambda x, size, fortnights: x + size * fortnights,
}
# For a set with no times or with more than readings: its step, and the columns to leave out.
LAYOUTS = {
    "air": ("1h", ["target"]),
    "gas-turbine": ("1h", ["target"]),
    "sites-beijing": ("1h", ["month", "hour"]),
    "energy": ("10min", ["target"]),
    "fleets/denver_pm25": (None, ["target"]),
    "fleets/purpleair_daily": (None, ["target"]),
}
# A stream is one year, counted from 0, of one site of a set.
TUNED_ON = {
    "air": [(None, 0)],
    "gas-turbine": [(None, 0)],
    "sites-beijing": [(0, 0)],
    "fleets/ett_hourly": [("etth1", 0), ("etth2", 0)],
    "fleets/cambridge_buildings": [("b000", 0), ("b004", 0)],
    "fleets/solar_inverters": [("inv01", 0)],
    "energy": [(None, 0)],
    "fleets/denver_pm25": [("cs1_njh", 0), ("cs5_lacasa", 0)],
}
HELD_OUT = {
    "gas-turbine": [(None, 1), (None, 3)],
    "sites-beijing": [(5, 0), (9, 0)],
    "fleets/ett_hourly": [("etth1", 1), ("etth2", 1)],
    "fleets/cambridge_buildings": [("b008", 1), ("b015", 1), ("b022", 1)],
    "fleets/solar_inverters": [("inv12", 0)],
    "fleets/denver_pm25": [("cs3_globeville", 0), ("cs16_i25denver", 0)],
    "fleets/purpleair_daily": [("pa16317", 0), ("pa51867", 0)],
}


def watcher(table):
    return Learner.from_samples(table[:SAMPLE_ROWS], watch=True, time="time")


def readings(table):
    return table.drop(columns=["time", "site", "anomaly"], errors="ignore")


def read(path):
    table = pd.read_csv(path)
    if "time" in table:
        table["time"] = pd.to_datetime(table.time, utc=True).dt.tz_localize(None)
    return table


def kernelmesh_scores(table):
    table = readings(table).assign(time=table.time)
    return watcher(table).learn_many(table).estimate.values


def half_space_trees(table):
    return river_scores(readings(table).to_dict("records"))


def river_scores(records):
    model, scores = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0), []
    for record in records:
        scores.append(model.score_one(record))
        model.learn_one(record)
    return np.array(scores)


def isolation_forest(table):
    rows = readings(table).to_numpy()
    return -IsolationForest(random_state=0).fit(rows[:SKAB_TRAINING_ROWS]).score_samples(rows)


def average_precision(scores, is_anomaly):
    hits = is_anomaly[np.argsort(-scores, kind="stable")]
    return (hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean()


def skab(data):
    print("skab: average precision pooled, and by run; F1")
    runs = [run for _, run in read(data / "fleets/skab.csv.gz").groupby("site")]
    truths = [run.anomaly.to_numpy(bool)[SKAB_TRAINING_ROWS:] for run in runs]
    for detect in kernelmesh_scores, half_space_trees, isolation_forest:
        scores = [detect(run)[SKAB_TRAINING_ROWS:] for run in runs]
        pooled, truth = np.concatenate(scores), np.concatenate(truths)
        alarms = pooled > np.quantile(pooled[~truth], 1 - SKAB_FALSE_ALARMS)
        f1 = 2 * np.sum(alarms & truth) / (alarms.sum() + truth.sum())
        by_run = np.mean(list(map(average_precision, scores, truths)))
        precision = average_precision(pooled, truth)
        print(f"  {detect.__name__:18} {precision:.3f} {by_run:.3f} {f1:.3f}")
    alarms = np.concatenate([kernelmesh_scores(run)[SKAB_TRAINING_ROWS:] > 1 for run in runs])
    has_begun = np.concatenate([each.cumsum() > 0 for each in truths])
    shares = (alarms[rows].mean() for rows in (~has_begun, truth, has_begun & ~truth))
    print("  alarms before, in and after the faults: {:.1%} {:.1%} {:.1%}".format(*shares))


def machine_temperature(data):
    table = read(data / "fleets/nab_machine_temp.csv.gz")
    alarms, is_failure = pd.Series(kernelmesh_scores(table) > 1), table.anomaly == 1
    found = alarms[is_failure].groupby((~is_failure).cumsum()).sum().tolist()
    print(f"nab_machine_temp: alarms by window {found}; others {alarms[~is_failure].mean():.2%}")


def streams(data, chosen):
    for name, years in chosen.items():
        step, others = LAYOUTS.get(name, (None, []))
        whole = read(data / f"{name}.csv.gz").drop(columns=others)
        for site, year in years:
            table = whole if site is None else whole[whole.site == site].drop(columns="site")
            if step:
                table = table.assign(time=pd.date_range("2020", periods=len(table), freq=step))
            title = f"{Path(name).name} {'' if site is None else site} {year}"
            yield title, table[days(table) // 365 == year]


def days(table):
    return ((table.time - table.time.iloc[0]) / pd.Timedelta(days=1)).to_numpy()


def planted_faults(table):
    """For each fault: the shares found within, and mostly flagged after, two weeks."""
    learner, ages, start = watcher(table), days(table), 0
    found = {fault: [] for fault in FAULTS}
    for turn, age in enumerate(np.linspace(max(14, ages[-1] / 8), ages[-1] - 17, ONSETS)):
        onset, end = np.searchsorted(ages, [age, age + 16])
        learner.learn_many(table[start:onset])
        start, later = onset, table[onset:end]
        fortnights = days(later) / 14
        for column, (name, deviation) in enumerate(readings(table[:onset]).std().items()):
            size = 2 * deviation * (-1) ** (turn + column)
            for fault, plant in FAULTS.items():
                faulty = later.assign(**{name: plant(later[name].to_numpy(), size, fortnights)})
                estimate = copy.deepcopy(learner).learn_many(faulty).estimate
                is_blamed = (estimate.values > 1) & (estimate.culprits == column)
                is_late = (fortnights >= 1) & later[name].notna().to_numpy()
                # Half a day of alarms, so that a false one does not pass for a find.
                found[fault].append((is_blamed.mean() >= 1 / 32, is_blamed[is_late].mean() > 0.5))
    return np.concatenate([np.mean(each, axis=0) for each in found.values()])


def alarms_if_accepted(table):
    """The share of alarms if a person accepts whatever has alarmed through a whole day."""
    learner, alarms = watcher(table), []
    for _, day in table.groupby(days(table) // 1):
        alarms.append(learner.learn_many(day).estimate.values > 1)
        if alarms[-1].all():
            learner.accept()
    return np.concatenate(alarms).mean()


def real_streams(data, chosen):
    def show(name, figures):
        alarms, accepted, *finds = figures
        pairs = zip(FAULTS, finds[::2], finds[1::2], strict=True)
        shares = (f"{fault} {found:.0%}/{later:.0%}" for fault, found, later in pairs)
        print(f"  {name:26} {alarms:.1%} {accepted:.1%}", *shares, sep="  ", flush=True)

    print("alarms; if accepted; then for each planted fault: found/flagged two weeks later")
    rows = []
    for name, table in streams(data, chosen):
        alarms = np.mean(kernelmesh_scores(table) > 1), alarms_if_accepted(table)
        rows.append([*alarms, *planted_faults(table)])
        show(name, rows[-1])
    show("mean", np.mean(rows, axis=0))
    show("median", np.median(rows, axis=0))


def finds(data):
    skab(data)
    machine_temperature(data)
    real_streams(data, TUNED_ON)
    real_streams(data, HELD_OUT)


def cpu_us(rows, call, *arguments):
    started = time.process_time()
    call(*arguments)
    return 1e6 * (time.process_time() - started) / rows


def singly(learner, records):
    for record in records:
        learner.learn_one(record)


def speed(data):
    print("CPU µs a reading: River; kernelmesh one at a time, and in one batch with its times")
    costs = []
    for name, table in streams(data, TUNED_ON):
        table = table.ffill().bfill()  # since River takes no gaps
        records = readings(table).to_dict("records")
        river = cpu_us(len(table), river_scores, records)
        one = cpu_us(len(table), singly, watcher(table), records)
        many = cpu_us(len(table), watcher(table).learn_many, table)
        costs.append((river, one, many))
        print(f"  {name:26} {river:.0f} {one:.0f} {many:.1f}")
    river, one, many = np.exp(np.log(costs).mean(axis=0))
    print(f"  {'geometric mean':26} {river:.0f} {one:.0f} {many:.1f}")
    print(f"  times River's speed: {river / one:.2f} and {river / many:.1f}")


def noise(rows, inputs, start=0):
    table = pd.DataFrame(np.random.default_rng(start).normal(size=(rows, inputs))).add_prefix("x")
    return table.assign(time=pd.to_datetime(500_000 + start + np.arange(rows), unit="h"))


def rounds(table, sites):
    """The readings after the table's, in batches that have one from each site."""
    later = noise(20, readings(table).shape[1], start=len(table))
    return [later.loc[[at] * sites].assign(site=range(sites)) for at in later.index]


def growth():
    print("sites, inputs, rows a site; CPU µs a reading in batches, and in rounds; kB saved a site")
    for sites, inputs, rows in (50, 6, 1200), (50, 6, 12_000), (50, 60, 1200), (500, 6, 1200):
        table = noise(rows, inputs)
        learner = watcher(table)
        many = [cpu_us(rows, learner.learn_many, table.assign(site=at)) for at in range(sites)]
        mixed = np.mean([cpu_us(sites, learner.learn_many, each) for each in rounds(table, sites)])
        size = len(pickle.dumps(learner)) / sites / 1e3
        print(f"  {sites:4} {inputs:2} {rows:6} {np.mean(many):.1f} {mixed:.0f} {size:.0f}")


def gateway(sites=1000, inputs=8, rows=1200):
    """With so many rows, a site's state has its full size."""
    table = noise(rows, inputs)
    with running_fleet() as fleet:
        fleet.use_model(watcher(table).model)
        node = fleet.add("gateway")
        print(f"A node with metrics, and no sites: {memory(node)}")
        with Client(node.address) as client:
            for site in range(sites):
                client.learn(table.assign(site=site))
            for batch in rounds(table, sites):
                client.learn(batch)
                assert node.metric("kernelmesh_sites") == sites
        print(f"  with {sites} sites of {inputs} inputs: {memory(node)}")
        node.kill()
        assert node.start().metric("kernelmesh_sites") == sites
        print(f"  after a kill: {memory(node)}")


def memory(node):
    status = Path(f"/proc/{node.popen.pid}/status").read_text()
    now, peak = (int(status.split(key)[1].split()[0]) * 1024 / 1e6 for key in ("VmRSS:", "VmHWM:"))
    return f"{now:.0f} MB resident, and {peak:.0f} MB at most"


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    parts = {
        "finds": lambda: finds(directory),
        "speed": lambda: speed(directory),
        "growth": growth,
        "gateway": gateway,
    }
    for part in sys.argv[2:] or parts:
        parts[part]()
