"""Watching, beside River's half-space trees and an isolation forest.

Run: python -m benchmarks.series.watch DATA [--rivals]
DATA is the directory of sets that docs/results/series.md lists.
"""

import copy
import pickle
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from kernelmesh.embedded import Learner

SKAB_TRAINING_ROWS, SKAB_FALSE_ALARMS = 400, 0.135
SAMPLE_ROWS, ONSETS = 400, 3
# Each takes a column from the onset, two deviations up or down, and the fortnights since the onset.
FAULTS = {
    "offset": lambda x, size, fortnights: x + size,
    "gain": lambda x, size, fortnights: x / 2,
    "stuck": lambda x, size, fortnights: np.full(len(x), x[~np.isnan(x)][0]),
    "drift": lambda x, size, fortnights: x + size * fortnights,
}
# The sites of each set, the columns that are not readings, and the step if there are no times.
SETS = {
    "air": ([None], ["target"], "1h"),
    "gas-turbine": ([None], ["target"], "1h"),
    "sites-beijing": ([0], ["month", "hour"], "1h"),
    "fleets/ett_hourly": (["etth1", "etth2"], [], None),
    "fleets/cambridge_buildings": (["b000", "b004"], [], None),
    "fleets/solar_inverters": (["inv01"], [], None),
    "energy": ([None], ["target"], "10min"),
    "fleets/denver_pm25": (["cs1_njh", "cs5_lacasa"], ["target"], None),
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
    from river import anomaly, preprocessing

    model, scores = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0), []
    for row in readings(table).to_dict("records"):
        scores.append(model.score_one(row))
        model.learn_one(row)
    return np.array(scores)


def isolation_forest(table):
    from sklearn.ensemble import IsolationForest

    rows = readings(table).to_numpy()
    return -IsolationForest(random_state=0).fit(rows[:SKAB_TRAINING_ROWS]).score_samples(rows)


def average_precision(scores, is_anomaly):
    hits = is_anomaly[np.argsort(-scores, kind="stable")]
    return (hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean()


def skab(data, detectors):
    print("skab: average precision pooled, and by run; F1")
    runs = [run for _, run in read(data / "fleets/skab.csv.gz").groupby("site")]
    truths = [run.anomaly.to_numpy(bool)[SKAB_TRAINING_ROWS:] for run in runs]
    for detect in detectors:
        scores = [detect(run)[SKAB_TRAINING_ROWS:] for run in runs]
        pooled, truth = np.concatenate(scores), np.concatenate(truths)
        alarms = pooled > np.quantile(pooled[~truth], 1 - SKAB_FALSE_ALARMS)
        f1 = 2 * np.sum(alarms & truth) / (alarms.sum() + truth.sum())
        by_run = np.mean(list(map(average_precision, scores, truths)))
        precision = average_precision(pooled, truth)
        print(f"  {detect.__name__:18} {precision:.3f} {by_run:.3f} {f1:.3f}")
    early = [kernelmesh_scores(run)[: run.anomaly.to_numpy().argmax()] for run in runs]
    print(f"  alarms before the faults {np.mean(np.concatenate(early) > 1):.1%}")


def machine_temperature(data):
    table = read(data / "fleets/nab_machine_temp.csv.gz")
    alarms, is_failure = pd.Series(kernelmesh_scores(table) > 1), table.anomaly == 1
    found = alarms[is_failure].groupby((~is_failure).cumsum()).sum().tolist()
    print(f"nab_machine_temp: alarms by window {found}; others {alarms[~is_failure].mean():.2%}")


def streams(data):
    """Each site's first year."""
    for name, (sites, others, step) in SETS.items():
        whole = read(data / f"{name}.csv.gz").drop(columns=others)
        for site in sites:
            table = whole if site is None else whole[whole.site == site].drop(columns="site")
            if step:
                table = table.assign(time=pd.date_range("2020", periods=len(table), freq=step))
            yield f"{Path(name).name} {site or ''}", table[days(table) < 365]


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
    return {fault: np.mean(each, axis=0) for fault, each in found.items()}


def alarms_if_accepted(table):
    """The share of alarms if a person accepts whatever has alarmed through a whole day."""
    learner, alarms = watcher(table), []
    for _, day in table.groupby(days(table) // 1):
        alarms.append(learner.learn_many(day).estimate.values > 1)
        if alarms[-1].all():
            learner.accept()
    return np.concatenate(alarms).mean()


def real_streams(data):
    print("alarms; if accepted; then for each planted fault: found/flagged two weeks later")
    for name, table in streams(data):
        alarms = f"{np.mean(kernelmesh_scores(table) > 1):.1%} {alarms_if_accepted(table):.1%}"
        shares = (f"{key} {a:.0%}/{b:.0%}" for key, (a, b) in planted_faults(table).items())
        print(f"  {name:26} {alarms}", *shares, sep="  ", flush=True)


def cpu_us(rows, call, *arguments):
    started = time.process_time()
    call(*arguments)
    return 1e6 * (time.process_time() - started) / rows


def singly(learner, records):
    for record in records:
        learner.learn_one(record)


def speed(data):
    print("CPU µs a reading: River; kernelmesh one at a time, and in one batch")
    ratios = []
    for name, table in streams(data):
        rows = readings(table).ffill().bfill()  # since River takes no gaps
        first, learner = rows[:2000], Learner.from_samples(rows[:SAMPLE_ROWS], watch=True)
        river = cpu_us(len(first), half_space_trees, first)
        one = cpu_us(len(first), singly, copy.deepcopy(learner), first.to_dict("records"))
        many = cpu_us(len(rows), learner.learn_many, rows)
        ratios.append((river / one, river / many))
        print(f"  {name:26} {river:.0f} {one:.0f} {many:.1f}")
    print("  times River's speed: {:.1f} and {:.1f}".format(*np.exp(np.log(ratios).mean(axis=0))))


def scaling():
    print("sites, inputs: kB saved a site, and CPU µs a reading when each is from another site")
    for sites, inputs in (100, 6), (1000, 6), (100, 60):
        table = pd.DataFrame(np.random.default_rng(0).normal(size=(1200, inputs))).add_prefix("x")
        learner = Learner.from_samples(table[:SAMPLE_ROWS], watch=True)
        for site in range(sites):
            learner.learn_many(table.assign(site=site))
        rounds = [table[:sites].assign(site=range(sites))] * (1000 // sites)
        cost = np.mean([cpu_us(sites, learner.learn_many, each) for each in rounds])
        print(f"  {sites:4} {inputs:2} {len(pickle.dumps(learner)) / sites / 1e3:.0f} {cost:.0f}")


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    rivals = (half_space_trees, isolation_forest) if "--rivals" in sys.argv else ()
    skab(directory, (kernelmesh_scores, *rivals))
    machine_temperature(directory)
    real_streams(directory)
    if rivals:
        speed(directory)
    scaling()
