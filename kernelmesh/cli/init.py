"""`kernelmesh init`."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path

import click
import msgspec
import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.cli.display import format_bytes, print_table
from kernelmesh.cli.job_options import fit_to_job, job_options, method_for, read_for_job
from kernelmesh.cli.model_options import (
    live_method_option,
    model_options,
    report_dataset,
)
from kernelmesh.embedded import Learner
from kernelmesh.errors import InputError
from kernelmesh.learners.base import Method
from kernelmesh.learners.registry import live_method
from kernelmesh.learners.settings import parse_settings
from kernelmesh.limits import MAX_MODEL_BYTES
from kernelmesh.member.streams import build_model
from kernelmesh.schema.schema import Input, Kind
from kernelmesh.schema.times import DAY_SECONDS
from kernelmesh.schema.values import printable, show_all
from kernelmesh.series.planning import Plan
from kernelmesh.series.steps import spell_duration
from kernelmesh.service.storage.files import write_whole
from kernelmesh.tables.dataset import Dataset
from kernelmesh.tables.ranges_file import load_ranges
from kernelmesh.tables.reading import Reading

_FEW_ROWS = 30


@click.command("init")
@click.argument(
    "sample", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@job_options
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="model.km",
    show_default=True,
    help="Where to write the model file.",
)
@click.option("--site", metavar="COL", help="The column that says which device took a row.")
@model_options
@live_method_option
@click.option("--force", is_flag=True, help="Replace a different model file.")
@click.option("--list-settings", is_flag=True, help="Show what --set can change, and stop.")
def command(
    sample: Path | None,
    targets: tuple[str, ...],
    plan: Plan,
    site: str | None,
    output: Path,
    method: str,
    settings: dict[str, str],
    force: bool,
    list_settings: bool,
    reading: Reading,
) -> None:
    """Make the model file that every node of a fleet starts from.

    SAMPLE is a few hundred typical rows of CSV, JSON Lines, a workbook or Parquet. It sets the
    inputs and their scales, and is not learned. With no readings yet, give a .toml file:

    \b
      target = "no2"
      [columns]
      no2 = [0, 200]
      temperature = [-10, 40]
      door = ["open", "closed"]
      when = "time"
    """
    chosen = live_method(method_for(plan, method))
    if list_settings:
        print_table(["setting", "default", "meaning"], _describe_settings(chosen), text_columns=3)
        return
    if sample is None:
        raise click.UsageError("give a SAMPLE file, or a .toml file of names and ranges")
    if output.exists() and output.samefile(sample):
        raise InputError(f"{output} is the sample; give the model file another name with -o")
    parse_settings(chosen.settings, settings)  # before a long read
    is_drawn = sample.suffix.lower() == ".toml"
    if not is_drawn:
        dataset = read_for_job(sample, targets, plan, reading, site=site)
    elif plan.watch or site:
        raise click.UsageError("--watch and --site need a SAMPLE of real rows")
    else:
        dataset = load_ranges(sample, targets[0] if targets else None, reading)
        dataset = fit_to_job(dataset, targets[1:], plan)

    schema, rows = dataset.schema, len(dataset.batch)
    print_table(["column", "read as", "values"], _describe_columns(dataset), text_columns=3)
    report_dataset(dataset)
    if rows < _FEW_ROWS:
        click.echo(f"note: {rows} rows give poor scales; use more, or a file of ranges", err=True)
    batch = dataset.batch
    if dataset.times is not None:
        batch = batch[np.argsort(dataset.times, kind="stable")]
    model = build_model(chosen, schema, batch, settings)
    Learner.from_model(model)  # which refuses what a node would
    data = model.to_bytes()
    verb = "Wrote" if _save(output, data, force) else "Unchanged:"
    purpose = schema.purpose if plan.watch else f"{chosen.name}, {schema.purpose}"
    click.echo(
        f"{verb} {output} ({format_bytes(len(data))}): {purpose}, "
        f"from {'typed ranges' if is_drawn else f'{rows:,} rows'}."
    )
    click.echo(f"Its digest is {model.digest.hex()}. Copy this one file to every node.")


def _save(path: Path, data: bytes, force: bool) -> bool:
    """Write all of the file or none of it. Returns False if it was already there."""
    if len(data) > MAX_MODEL_BYTES:
        raise InputError(
            f"these settings make a model file of {format_bytes(len(data))}, "
            f"and a node reads at most {format_bytes(MAX_MODEL_BYTES)}"
        )
    if path.exists():
        if not path.is_file():
            raise InputError(f"{path} is not a regular file")
        if path.stat().st_size == len(data) and path.read_bytes() == data:
            return False
        if not force:
            raise InputError(
                f"{path} exists and differs, and nodes with different model files cannot link; "
                "choose another name with -o, or replace it with --force"
            )
    try:
        write_whole(path, data)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    return True


def _describe_settings(method: Method) -> Iterator[Sequence[str]]:
    (_,), definitions = msgspec.json.schema_components([method.settings])
    for name, setting in definitions[method.settings.__name__]["properties"].items():
        default = setting.get("default")
        defaults = default if isinstance(default, list | tuple) else [default]
        shown = ",".join(str(each).lower() for each in defaults if each is not None)
        options = [o for each in setting.get("anyOf", [setting]) for o in each.get("enum", ())]
        choices = f" ({', '.join(map(str, options))})" if options else ""
        yield name, shown or "automatic", setting.get("description", "") + choices


def _describe_columns(dataset: Dataset) -> Iterator[Sequence[str]]:
    schema, batch = dataset.schema, dataset.batch
    for field, column in zip(schema.inputs, batch.inputs.T, strict=True):
        role = "target, regression" if field.name in schema.other_targets else field.kind.value
        yield printable(field.name), role, _describe_values(field, column)
    if schema.target:
        kind = Kind.CATEGORY if schema.classes else Kind.NUMBER
        values = _describe_values(Input(schema.target, kind, schema.classes), batch.labels)
        yield printable(schema.target), f"target, {schema.task}", values
    if schema.step_s:
        yield printable(schema.time), "step", spell_duration(schema.step_s)
    if batch.sites:
        yield printable(schema.site), "site", show_all(sorted(set(batch.sites)), 6)
    for name in dataset.left_out:
        yield printable(name), "left out", ""


def _describe_values(field: Input, column: Floats) -> str:
    present = column[~np.isnan(column)]
    if not len(present):
        return "all missing"
    ends = dict.fromkeys((present.min(), present.max()))
    if field.kind == Kind.CATEGORY:
        text = show_all(field.categories, 6)
    elif field.kind == Kind.TIME:
        text = " to ".join(_format_time(end, present.max() <= DAY_SECONDS) for end in ends)
    else:
        text = " to ".join(f"{end:.6g}" for end in ends)
    lacking = len(column) - len(present)
    return (
        text
        + (", never varies" if len(ends) == 1 else "")
        + (f", {lacking:,} missing" if lacking else "")
    )


def _format_time(seconds: float, is_clock: bool) -> str:
    try:
        moment = datetime(1970, 1, 1) + timedelta(seconds=seconds)
    except OverflowError:
        return f"{seconds:.6g} s"
    return f"{moment:%H:%M}" if is_clock else f"{moment:%Y-%m-%d %H:%M}"
