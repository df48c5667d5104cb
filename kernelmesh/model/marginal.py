"""How one column is spread, in about twenty bytes."""

from math import frexp
from statistics import NormalDist
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from kernelmesh.arrays import Floats
from kernelmesh.model.scaling import (
    MOST_LEVELS,
    WEEK_S,
    Spread,
    count_levels,
    wander,
    without_faults,
)
from kernelmesh.schema.schema import Input, Kind

# Quantiles are taken at these normal scores, so the tails get as many as the middle.
SCORES = np.linspace(-2.6, 2.6, 15)
_SHARES = np.array([NormalDist().cdf(score) for score in SCORES])
_STEPS_PER_DEVIATION = 16  # at least, and at most twice that
_WHOLE = 127
_MOST_ROWS = 1 << 15


class Marginal(Struct, frozen=True, array_like=True):
    # A number's first quantile and the rise to each next one, in steps, or each category's share.
    steps: tuple[Annotated[int, Meta(ge=-(1 << 53), le=1 << 53)], ...] = ()
    exponent: Annotated[int, Meta(ge=-400, le=340)] = 0  # a step is this power of two
    rows: Annotated[int, Meta(ge=0, le=_MOST_ROWS)] = 0  # that it was judged from
    wander_percent: Annotated[int, Meta(ge=0, le=100)] = 0
    levels: Annotated[int, Meta(ge=0, le=MOST_LEVELS)] = 0  # see `count_levels`

    @classmethod
    def of(cls, field: Input, column: Floats) -> "Marginal":
        """From values in the order in which they came. With none, a number is standard normal."""
        known = column[~np.isnan(column)].clip(-1e100, 1e100)
        rows = min(len(known), _MOST_ROWS)
        if field.kind == Kind.TIME:
            return cls(rows=rows)
        spread = Spread.of(known)
        tamed = np.arcsinh((known - spread.median) / (2 * spread.absolute_deviation))
        wandering = round(100 * wander(tamed[:, None]).item())
        if field.kind == Kind.CATEGORY:
            counts = np.bincount(known.astype(np.intp), minlength=len(field.categories)) + 0.5
            shares = np.ceil(_WHOLE * counts / counts.max()).astype(int)
            return cls(tuple(shares.tolist()), 0, rows, wandering)
        quantiles = np.quantile(without_faults(known), _SHARES) if rows else SCORES
        exponent = frexp(spread.absolute_deviation / _STEPS_PER_DEVIATION)[1] - 1
        steps = np.round(np.ldexp(quantiles, -exponent)).astype(np.int64)
        rises = tuple(np.diff(steps, prepend=0).tolist())
        return cls(rises, exponent, rows, wandering, count_levels(known))

    @property
    def quantiles(self) -> Floats:
        """Of a number, at each of SCORES."""
        return np.ldexp(np.cumsum(self.steps, dtype=float), self.exponent)

    @property
    def quartiles(self) -> Floats:
        return np.interp([0.25, 0.75], _SHARES, self.quantiles)

    def suits(self, field: Input) -> bool:
        if field.kind == Kind.NUMBER:
            return len(self.steps) == len(SCORES) and min(self.steps[1:]) >= 0
        is_whole = len(self.steps) == len(field.categories) and min(self.steps, default=1) > 0
        return is_whole and bool(self.steps) == (field.kind == Kind.CATEGORY)

    def with_categories(self, old: Input, new: Input) -> "Marginal":
        """Categories are matched by name, and a new one is taken to be as rare as the rarest."""
        shares = dict(zip(old.categories, self.steps, strict=True))
        steps = tuple(shares.get(each, min(self.steps)) for each in new.categories)
        return Marginal(steps, 0, self.rows, self.wander_percent)

    def values(self, field: Input, scores: Floats) -> Floats:
        """Turn standard normal scores into values with this spread."""
        if field.kind == Kind.NUMBER:
            return np.interp(scores, SCORES, self.quantiles)
        if field.kind == Kind.TIME:
            return WEEK_S * scores  # which is all but even over the week
        totals = np.cumsum(self.steps, dtype=float)
        edges = [NormalDist().inv_cdf(total / (totals[-1] + 1)) for total in totals[:-1]]
        return np.searchsorted(edges, scores).astype(float)
