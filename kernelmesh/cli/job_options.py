"""The options that choose a fleet's job, and reading a file for that job."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from kernelmesh.cli.dialect_options import gather
from kernelmesh.cli.model_options import read_dataset, report_dataset
from kernelmesh.errors import InputError
from kernelmesh.learners.registry import DEFAULT_METHOD, WATCH_METHOD
from kernelmesh.schema.inference import has_labels_apart
from kernelmesh.schema.schema import Kind
from kernelmesh.schema.values import show_all
from kernelmesh.series.joining import join_table
from kernelmesh.series.planning import Plan
from kernelmesh.service.options import combine
from kernelmesh.tables.dataset import Dataset
from kernelmesh.tables.header import find_name
from kernelmesh.tables.reading import Reading

# Adds the parameters `targets` and `plan`.
job_options = combine(
    click.option(
        "--target",
        "targets",
        multiple=True,
        metavar="COL",
        callback=lambda context, option, names: tuple(dict.fromkeys(names)),
        help="The column to predict. Repeatable, for columns of numbers.",
    ),
    click.option(
        "--forecast", metavar="1h,6h,24h", help="Predict the target this far ahead of each reading."
    ),
    click.option("--watch", is_flag=True, help="No target: score how unusual each reading is."),
    click.option(
        "--step",
        metavar="15min",
        help="The step to resample to, or the period that a label covers. By default, inferred.",
    ),
    gather(Plan, "plan"),
)


def method_for(plan: Plan, asked: str) -> str:
    if plan.watch and asked != DEFAULT_METHOD:
        raise click.UsageError("--watch has a method of its own; leave out --method")
    return WATCH_METHOD if plan.watch else asked


def read_for_job(
    path: Path, targets: Sequence[str], plan: Plan, reading: Reading, **options: Any
) -> Dataset:
    """`read_dataset`, and then `fit_to_job`."""
    if plan.watch and targets:
        raise click.UsageError("--watch takes no --target; leave a column out with --ignore")
    if not (plan.watch or targets):
        raise click.UsageError("name the column to predict with --target")
    if len(targets) > 1:
        options["unlabelled"] = True
    if (plan.forecast or len(targets) > 1) and not reading.task:
        reading = replace(reading, task="regression")
    target = targets[0] if targets else None
    dataset = read_dataset(path, target, reading, as_series=plan.is_series, **options)
    times = [each.name for each in dataset.schema.inputs if each.kind == Kind.TIME]
    if plan.is_series and not reading.time and len(times) == 1:
        return read_for_job(path, targets, plan, replace(reading, time=times[0]), **options)
    others = [find_name(asked, dataset.schema.names) for asked in targets[1:]]
    is_apart = bool(reading.time) and has_labels_apart(dataset.schema, dataset.left_out, others)
    if is_apart:
        options |= {"labels_apart": True, "unlabelled": True}
        dataset = read_dataset(path, target, reading, **options)
    try:
        fitted = fit_to_job(_with_keys(dataset, reading, options.get("site")), targets[1:], plan)
        return (
            replace(fitted, batch=join_table(fitted.schema, fitted.batch)) if is_apart else fitted
        )
    except InputError:
        report_dataset(dataset)  # How the file was read may be the cause.
        raise


def _with_keys(dataset: Dataset, reading: Reading, site: str | None) -> Dataset:
    """Have live samples name their time and site as the file did. A time in two columns cannot."""
    schema, time = dataset.schema, reading.time or ""
    time = "" if "," in time else find_name(time, schema.names) or time
    return replace(
        dataset, schema=replace(schema, time=schema.time or time, site=schema.site or site or "")
    )


def fit_to_job(dataset: Dataset, other_targets: Sequence[str], plan: Plan) -> Dataset:
    found = {asked: find_name(asked, dataset.schema.names) for asked in other_targets}
    if lacking := [asked for asked, name in found.items() if name is None]:
        raise InputError(f"the target {show_all(lacking)} is not among the columns of numbers")
    schema = replace(dataset.schema, other_targets=tuple(filter(None, found.values())))
    schema, batch = plan.apply(schema, dataset.batch)
    dropped = [name for name in dataset.schema.names if name not in schema.names]
    reason = f"a fleet can only {schema.job} with numbers; a column of devices goes in --site"
    return replace(
        dataset,
        schema=schema,
        batch=batch,
        notes=dataset.notes + [f"left out {show_all(dropped)}: {reason}"] * bool(dropped),
        left_out=dataset.left_out | dict.fromkeys(dropped, reason),
    )
