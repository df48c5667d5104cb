"""How one column is spread, in about twenty bytes."""

from math import frexp
from statistics import NormalDist
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from kernelmesh.arrays import Floats
from kernelmesh.model.scaling import WEEK_S, Spread, wander, without_faults
from kernelmesh.schema.schema import Input, Kind

# Quantiles are taken at these normal scores, so the tails get as many as the middle.
SCORES = np.linspace(-2.6, 2.6, 15)
_SHARES = np.array([NormalDist().cdf(score) for score in SCORES])
_STEPS_PER_DEVIATION = 16  # at least, and at most twice that
_WHOLE = 127
_MOST_ROWS = 1 << 15


class Marginal(Struct, frozen=True, array_like=True):
    # A number's first quantile and the rise to each next one, in steps, or each category's share.
    levels: tuple[Annotated[int, Meta(ge=-(1 << 53), le=1 << 53)], ...] = ()
    exponent: Annotated[int, Meta(ge=-400, le=340)] = 0  # a step is this power of two
    rows: Annotated[int, Meta(ge=0, le=_MOST_ROWS)] = 0  # that it was judged from
    wander_percent: Annotated[int, Meta(ge=0, le=100)] = 0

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
        return cls(tuple(np.diff(steps, prepend=0).tolist()), exponent, rows, wandering)

    def suits(self, field: Input) -> bool:
        if field.kind == Kind.NUMBER:
            return len(self.levels) == len(SCORES) and min(self.levels[1:]) >= 0
        is_whole = len(self.levels) == len(field.categories) and min(self.levels, default=1) > 0
        return is_whole and bool(self.levels) == (field.kind == Kind.CATEGORY)

    def with_categories(self, old: Input, new: Input) -> "Marginal":
        """Categories are matched by name, and a new one is taken to be as rare as the rarest."""
        shares = dict(zip(old.categories, self.levels, strict=True))
        levels = tuple(shares.get(each, min(self.levels)) for each in new.categories)
        return Marginal(levels, 0, self.rows, self.wander_percent)

    def values(self, field: Input, scores: Floats) -> Floats:
        """Turn standard normal scores into values with this spread."""
        totals = np.cumsum(self.levels, dtype=float)
        if field.kind == Kind.NUMBER:
            return np.ldexp(np.interp(scores, SCORES, totals), self.exponent)
        if field.kind == Kind.TIME:
            return WEEK_S * scores  # which is all but even over the week
        edges = [NormalDist().inv_cdf(total / (totals[-1] + 1)) for total in totals[:-1]]
        return np.searchsorted(edges, scores).astype(float)
