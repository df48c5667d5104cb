"""Fits the schema that a sample suggests to the job that the user asked for."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.durations import parse_duration
from kernelmesh.schema.schema import Kind, Schema
from kernelmesh.series.steps import count_steps, infer_step, places_within, site_numbers


@dataclass(frozen=True, slots=True)
class Plan:
    """What a user says of the job. Each field is a flag's name."""

    forecast: str | None = None  # horizons, with commas between
    watch: bool = False
    step: str | None = None

    def __post_init__(self) -> None:
        if self.watch and (self.forecast is not None or self.step):
            raise InputError("--watch goes with neither --forecast nor --step")
        for horizon in self.horizons:
            parse_duration(horizon)
        if self.step is not None:
            count_steps(self.horizons, parse_duration(self.step))

    @property
    def horizons(self) -> tuple[str, ...]:
        return () if self.forecast is None else tuple("".join(self.forecast.split()).split(","))

    @property
    def is_series(self) -> bool:
        return self.watch or self.forecast is not None

    def apply(self, schema: Schema, sample: Batch) -> tuple[Schema, Batch]:
        """A series keeps only the inputs that are numbers."""
        if not self.is_series:
            return self._with_step(schema, sample), sample
        if schema.classes:
            raise InputError(f"{schema.target!r} holds classes, and only a number can be forecast")
        kept = [at for at, each in enumerate(schema.inputs) if each.kind == Kind.NUMBER]
        if self.watch and not kept:
            raise InputError("no column holds numbers, so there is nothing to watch")
        sample = replace(sample, inputs=sample.inputs[:, kept])
        schema = replace(schema, inputs=tuple(schema.inputs[at] for at in kept))
        schema = _with_usual_keys(schema, "time", "site")
        if self.watch:
            return schema, sample
        schema = replace(self._with_step(schema, sample), horizons=self.horizons)
        count_steps(schema.horizons, schema.step_s)
        if sample.times is None:
            sample = replace(
                sample, times=places_within(site_numbers(sample)).astype(float) * schema.step_s
            )
        _check_one_series_per_site(sample)
        return schema, sample

    def _with_step(self, schema: Schema, sample: Batch) -> Schema:
        if self.step:
            return replace(_with_usual_keys(schema, "time"), step_s=parse_duration(self.step))
        if self.is_series:
            if sample.times is None:
                raise InputError(
                    "--forecast needs the column of times, as --time COL, or else the time from "
                    "one row to the next, as in --step 15min"
                )
            return replace(schema, step_s=infer_step(sample, self.horizons))
        if schema.time:
            # Labels with no regular step can still come with their samples, or by id.
            with suppress(InputError):
                return replace(
                    schema, step_s=infer_step(sample[np.flatnonzero(~np.isnan(sample.labels))])
                )
        return schema


def _with_usual_keys(schema: Schema, *keys: str) -> Schema:
    """Live samples may say their time or site, though the sample did not."""
    taken = {*schema.names, schema.target, schema.time, schema.site}
    free = {key: key for key in keys if key not in taken}
    return replace(
        schema, time=schema.time or free.get("time", ""), site=schema.site or free.get("site", "")
    )


def _check_one_series_per_site(sample: Batch) -> None:
    # Other columns, such as the weather, may have rows of their own.
    sample = sample[np.flatnonzero(~np.isnan(sample.labels))]
    moments = np.column_stack([site_numbers(sample), np.asarray(sample.times)])
    readings = np.unique(np.column_stack([moments, sample.labels]), axis=0)
    if len(readings) > 1.5 * len(np.unique(moments, axis=0)):
        raise InputError(
            "most times have several different readings; if they are from several devices, name "
            "the column that tells those apart with --site"
        )
