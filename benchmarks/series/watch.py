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
SAMPLE_ROWS, NORMAL_ROWS, ONSETS = 400, 5000, (1000, 1700, 2400)
FORTNIGHT = 14 * 24  # rows, in the hourly sets
# Each takes a column from the onset, and its deviation before then.
FAULTS = {
    "offset": lambda x, deviation: x + 2 * deviation,
    "gain": lambda x, deviation: x / 2,
    "stuck": lambda x, deviation: np.full(len(x), x[0]),
    "drift": lambda x, deviation: x + 2 * deviation * np.arange(len(x)) / FORTNIGHT,
}


def watcher(rows):
    return Learner.from_samples(rows[:SAMPLE_ROWS], watch=True)


def kernelmesh_scores(rows):
    return watcher(rows).learn_many(rows).estimate.values


def half_space_trees(rows):
    from river import anomaly, preprocessing

    model, scores = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0), []
    for row in map(dict, map(enumerate, rows.tolist())):
        scores.append(model.score_one(row))
        model.learn_one(row)
    return np.array(scores)


def isolation_forest(rows):
    from sklearn.ensemble import IsolationForest

    return -IsolationForest(random_state=0).fit(rows[:SKAB_TRAINING_ROWS]).score_samples(rows)


def average_precision(scores, is_anomaly):
    hits = is_anomaly[np.argsort(-scores, kind="stable")]
    return (hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean()


def skab(data, detectors):
    print("skab: average precision pooled, and by run; F1; CPU µs a row")
    runs = [run for _, run in pd.read_csv(data / "fleets/skab.csv.gz").groupby("site")]
    inputs = [run.drop(columns=["time", "site", "anomaly"]).to_numpy() for run in runs]
    truths = [run.anomaly.to_numpy(bool)[SKAB_TRAINING_ROWS:] for run in runs]
    for detect in detectors:
        started = time.process_time()
        scores = [detect(rows)[SKAB_TRAINING_ROWS:] for rows in inputs]
        cost = 1e6 * (time.process_time() - started) / sum(map(len, inputs))
        pooled, truth = np.concatenate(scores), np.concatenate(truths)
        alarms = pooled > np.quantile(pooled[~truth], 1 - SKAB_FALSE_ALARMS)
        f1 = 2 * np.sum(alarms & truth) / (alarms.sum() + truth.sum())
        by_run = np.mean(list(map(average_precision, scores, truths)))
        precision = average_precision(pooled, truth)
        print(f"  {detect.__name__:18} {precision:.3f} {by_run:.3f} {f1:.3f} {cost:.0f}")


def skab_false_alarms(data):
    """At the default threshold, in the normal rows before each run's fault."""
    alarms = []
    for _, run in pd.read_csv(data / "fleets/skab.csv.gz").groupby("site"):
        scores = kernelmesh_scores(run.drop(columns=["time", "site", "anomaly"]).to_numpy())
        alarms += list(scores[: run.anomaly.to_numpy().argmax()] > 1)
    print(f"  false alarms before the faults {np.mean(alarms):.1%}")


def machine_temperature(data):
    table = pd.read_csv(data / "fleets/nab_machine_temp.csv.gz")
    alarms = pd.Series(kernelmesh_scores(table[["temperature"]].to_numpy()) > 1)
    is_failure = table.anomaly == 1
    found = alarms[is_failure].groupby((~is_failure).cumsum()).sum().tolist()
    print(f"nab_machine_temp: alarms by window {found}; others {alarms[~is_failure].mean():.2%}")


def hourly_sets(data):
    for name in ("air", "gas-turbine"):
        yield name, pd.read_csv(data / f"{name}.csv.gz").drop(columns="target")
    beijing = pd.read_csv(data / "sites-beijing.csv.gz").query("site == 0")
    yield "sites-beijing 0", beijing.drop(columns=["site", "month", "hour"])
    chosen = {"ett_hourly": ("etth1", "etth2"), "cambridge_buildings": ("b000", "b004")}
    for name, sites in chosen.items():
        table = pd.read_csv(data / f"fleets/{name}.csv.gz")
        for site in sites:
            yield f"{name} {site}", table[table.site == site].drop(columns=["time", "site"])


def planted_faults(data):
    """Each fault goes into each input in turn, at each onset."""
    print("false alarms; then for each fault: found within, and mostly flagged after, two weeks")
    for name, table in hourly_sets(data):
        rows = table.to_numpy(float)[:NORMAL_ROWS]
        learner, start, found = watcher(rows), 0, {fault: [] for fault in FAULTS}
        for onset in ONSETS:
            learner.learn_many(rows[start:onset])
            start = onset
            for column, deviation in enumerate(np.nanstd(rows[:onset], axis=0)):
                for fault, plant in FAULTS.items():
                    later = rows[onset : onset + FORTNIGHT + 48].copy()
                    later[:, column] = plant(later[:, column], deviation)
                    estimate = copy.deepcopy(learner).learn_many(later).estimate
                    is_blamed = (estimate.values > 1) & (estimate.culprits == column)
                    # A dozen alarms, so that a false one does not pass for a find.
                    found[fault].append((is_blamed.sum() >= 12, is_blamed[FORTNIGHT:].mean() > 0.5))
        shares = (
            f"{key} {'/'.join(f'{s:.0%}' for s in np.mean(each, 0))}" for key, each in found.items()
        )
        print(f"  {name:26} {np.mean(kernelmesh_scores(rows) > 1):.1%}", *shares, sep="  ")


def gateway(data):
    """One node with 1,000 sites of eight inputs, each a copy of one run."""
    table = pd.read_csv(data / "fleets/skab.csv.gz")[:300].drop(columns=["time", "anomaly"])
    learner = Learner.from_samples(table, watch=True, site="site")
    for site in range(1000):
        learner.learn_many(table.assign(site=site))
    started = time.process_time()
    learner.learn_many(table.sample(1000, replace=True, random_state=0).assign(site=range(1000)))
    seconds = time.process_time() - started
    print(
        f"1,000 sites: {len(pickle.dumps(learner)) / 1e6:.0f} MB saved, {seconds:.2f} ms a reading"
    )


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    rivals = (half_space_trees, isolation_forest) if "--rivals" in sys.argv else ()
    skab(directory, (kernelmesh_scores, *rivals))
    skab_false_alarms(directory)
    machine_temperature(directory)
    planted_faults(directory)
    gateway(directory)
