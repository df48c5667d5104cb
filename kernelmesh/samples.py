"""Samples as Python programs hold them: dicts, arrays and data frames."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kernelmesh.errors import InputError
from kernelmesh.schema.encoding import Encoded, Encoder, Rejection
from kernelmesh.schema.values import Column, show_all

Sample = Mapping[str, object]


class Frame(Protocol):
    """A data frame, such as pandas' or Polars'."""

    @property
    def columns(self) -> Iterable[Any]: ...

    def __getitem__(self, name: Any, /) -> Any: ...


# One sample; a list of them; a dict of columns; a frame; or rows of values in the schema's order.
Samples = Sample | Sequence[Sample] | Frame | NDArray[Any] | Sequence[Sequence[object]]


class RejectedError(InputError):
    """Some rows were not acceptable. `rejections` lists them all."""

    def __init__(self, rejections: Sequence[Rejection], outcome: str = "") -> None:
        row, _, reason = rejections[0]
        others = f" (and {len(rejections) - 1:,} more rows)" if len(rejections) > 1 else ""
        super().__init__(f"row {row}: {reason}{others}{outcome and '; '}{outcome}")
        self.rejections, self._outcome = rejections, outcome

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.rejections, self._outcome)


def encode(
    encoder: Encoder, samples: Samples, labels: ArrayLike | None = None, learning: bool = True
) -> Encoded:
    """Labels come from `labels` if given, and otherwise from the target's own key or column."""
    if encoder.takes_only_numbers and _is_matrix(samples, len(encoder.schema.inputs)):
        inputs = np.array(samples, float, order="C")
        return encoder.numbers(inputs, None if labels is None else _column(labels, len(inputs)))
    table = tabulate(samples, encoder.schema.names, encoder.schema.target, labels)
    if isinstance(table, dict):
        return encoder.columns(table, learning)
    return encoder.records(table, learning)


def tabulate(
    samples: Any, names: Sequence[str] | None, target: str, labels: ArrayLike | None
) -> list[Sample] | dict[str, Column]:
    """Return records or named columns, whichever needs no copying.

    An array's columns take `names`, or else their positions as names.
    """
    table = _arrange(samples, names)
    if labels is None:
        return table
    if isinstance(table, dict):
        return table | {target: _column(labels, len(next(iter(table.values()), ())))}
    return [
        {**record, target: label} if isinstance(record, Mapping) else record
        for record, label in zip(table, _column(labels, len(table)).tolist(), strict=True)
    ]


def _arrange(samples: Any, names: Sequence[str] | None) -> list[Sample] | dict[str, Column]:
    if hasattr(samples, "columns"):
        if len(set(samples.columns)) < len(samples.columns):
            raise InputError("two columns of the frame have the same name")
        return {str(name): np.asarray(samples[name]) for name in samples.columns}
    if hasattr(samples, "keys"):
        record = dict(samples)
        return record if record and all(map(_is_column, record.values())) else [record]
    if not isinstance(samples, np.ndarray):
        if isinstance(samples, str | bytes) or not isinstance(samples, Iterable):
            raise InputError("samples must be a dict, a list of dicts, an array or a data frame")
        samples = list(samples)
        if not samples or any(isinstance(each, Mapping) for each in samples):
            return samples
    array = np.atleast_2d(_as_array(samples))
    names = names or [str(position) for position in range(array.shape[1])]
    if array.shape[1:] != (len(names),):
        raise InputError(
            f"an array needs one column for each of {show_all(names)}, not the shape {array.shape}"
        )
    return dict(zip(names, array.T, strict=True))


def _column(labels: ArrayLike, count: int) -> NDArray[Any]:
    column = np.atleast_1d(_as_array(labels))
    if column.shape not in ((count,), (count, 1)):
        raise InputError(f"{count} rows need {count} labels, not the shape {column.shape}")
    return column.ravel()


def _is_matrix(samples: Any, width: int) -> bool:
    is_array = type(samples) is np.ndarray
    return is_array and samples.shape[1:] == (width,) and samples.dtype.kind in "fiub"


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1


def _as_array(values: Any) -> NDArray[Any]:
    # Left to itself, numpy would turn a list of mixed values into text.
    return np.asarray(values) if hasattr(values, "__array__") else np.array(values, object)
