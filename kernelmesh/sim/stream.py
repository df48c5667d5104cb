"""Dealing the rows of a table to the nodes of a fleet."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Integers
from kernelmesh.errors import InputError
from kernelmesh.learners.base import Method
from kernelmesh.member.streams import build_model
from kernelmesh.model.file import Model
from kernelmesh.model.scaling import Mask
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Job, Schema
from kernelmesh.series.steps import places_within

SPLITS = ("round-robin", "label", "feature")
MODEL_SAMPLE_ROWS = 500
_MODEL_SAMPLE_SHARE = 0.2
# Outside lock step, a node's turn grows to this share of the rows it has seen, up to a limit.
# Updates made during a round reach the others at its end, as if links had that much delay.
_TURN_SHARE = 1 / 24
LONGEST_TURN = 8
# A forecast's shared model changes slowly, and its features cost less in long turns.
_LONGEST_FORECAST_TURN = 48


class Message(NamedTuple):
    """What one node is sent in one round: its samples, and any late labels among them."""

    owner: int
    batch: Batch
    rows: Integers  # the samples' places in the stream
    places: Integers | slice  # and in the batch


@dataclass(frozen=True)
class Stream:
    schema: Schema
    batch: Batch
    owners: Integers  # the node that gets each row
    nodes: int
    positions: tuple[tuple[float, float], ...] = ()  # one per node, if known
    sample: Batch | None = None  # for the model file, in place of the stream's first rows
    sources: Integers = field(default_factory=lambda: np.empty(0, np.int64))  # as given to `deal`
    hidden: Mask | None = None  # the rows whose labels the fleet never gets
    # For each row: the row just before which its label comes, if not with it. Never decreases.
    labels_due: Integers | None = None

    @cached_property
    def visible(self) -> Batch:
        """The rows, with only the labels that the fleet gets."""
        return self.batch if self.hidden is None else self._without_labels(self.batch, self.hidden)

    @cached_property
    def model_rows(self) -> int:
        """How many of the first rows the model file is made from. They are learned, not scored."""
        if self.sample or self.schema.job == Job.FORECAST:
            return 0
        usable = np.flatnonzero(~np.isnan(self.visible.labels) | (self.schema.job == Job.WATCH))
        count = min(MODEL_SAMPLE_ROWS, max(1, int(_MODEL_SAMPLE_SHARE * len(usable))))
        return int(usable[count - 1]) + 1

    def build_model(self, method: Method, options: Mapping[str, object]) -> Model:
        sample = self.sample or self.visible[: self.model_rows]
        return build_model(method, self.schema, sample, options, self.nodes)

    def rounds(self, lockstep: bool) -> Iterator[list[tuple[int, Integers]]]:
        """Cut the stream into rounds, each a list of nodes with the rows that they get."""
        longest = _LONGEST_FORECAST_TURN if self.schema.job == Job.FORECAST else LONGEST_TURN
        start = 0
        while start < len(self.owners):
            turn = min(max(1, int(start / self.nodes * _TURN_SHARE)), longest)
            owners = self.owners[start : start + self.nodes * (1 if lockstep else turn)]
            if lockstep:
                # End the round before any node's second row.
                firsts = np.sort(np.unique(owners, return_index=True)[1])
                owners = owners[: np.count_nonzero(firsts == np.arange(len(firsts)))]
            order = np.argsort(owners, kind="stable")
            rows, owners = order + start, owners[order]
            edges = [0, *(np.flatnonzero(owners[1:] != owners[:-1]) + 1).tolist(), len(rows)]
            yield [(owners.item(first), rows[first:end]) for first, end in pairwise(edges)]
            start += len(owners)

    def messages(self, lockstep: bool) -> Iterator[list[Message]]:
        """The rounds, as the nodes get them."""
        dealt = 0
        for turns in self.rounds(lockstep):
            first, dealt = dealt, dealt + sum(len(rows) for _, rows in turns)
            if self.labels_due is None:
                yield [Message(node, self.visible[rows], rows, slice(None)) for node, rows in turns]
                continue
            late = np.arange(*np.searchsorted(self.labels_due, [first, dealt]))
            late, rows_of = late[self._has_label[late]], dict(turns)
            yield [
                self._with_late_labels(
                    node, rows_of.get(node, late[:0]), late[self.owners[late] == node]
                )
                for node in sorted({*rows_of, *self.owners[late].tolist()})
            ]

    def _with_late_labels(self, owner: int, rows: Integers, late: Integers) -> Message:
        """A late label finds its sample by an id, as it would at a real node."""
        assert self.labels_due is not None
        both = np.concatenate([late, rows])
        order = np.argsort(np.concatenate([self.labels_due[late], rows]), kind="stable")
        both, is_sample = both[order], order >= len(late)
        batch = self._without_labels(self.visible[both], is_sample)
        inputs = np.where(is_sample[:, None] | self._is_target, batch.inputs, np.nan)
        ids = tuple(str(row) if self._has_label[row] else "" for row in both.tolist())
        return Message(owner, replace(batch, inputs=inputs, ids=ids), rows, is_sample.nonzero()[0])

    @cached_property
    def _is_target(self) -> Mask:
        return np.isin(self.schema.names, self.schema.other_targets)

    @cached_property
    def _has_label(self) -> Mask:
        labels = np.column_stack([self.visible.labels, self.visible.inputs[:, self._is_target]])
        return np.count_nonzero(~np.isnan(labels), axis=1) > 0

    def _without_labels(self, batch: Batch, rows: Mask) -> Batch:
        inputs = np.where(rows[:, None] & self._is_target, np.nan, batch.inputs)
        return replace(batch, inputs=inputs, labels=np.where(rows, np.nan, batch.labels))


def deal(
    schema: Schema,
    batch: Batch,
    nodes: int = 20,
    *,
    shuffle: int | None = None,
    limit: int | None = None,
    split: str = "round-robin",
    sites: Integers | None = None,
) -> Stream:
    """Rows that have times go in their order.

    `sites` gives each row's node, from 0, and replaces `nodes` and `split`.
    """
    order = np.arange(len(batch))
    if batch.times is not None:
        order = np.argsort(batch.times, kind="stable")
    elif shuffle is not None:
        order = np.random.default_rng(shuffle).permutation(len(batch))
    if sites is not None:
        order = (_take_turns(order, sites) if batch.times is None else order)[:limit]
        return Stream(schema, batch[order], sites[order], int(sites.max()) + 1, sources=order)
    order = order[:limit]
    batch = batch[order]
    if split == "round-robin":
        return Stream(schema, batch, np.arange(len(batch)) % nodes, nodes, sources=order)
    if split not in SPLITS:
        raise InputError(f"unknown split {split!r}; choose from {', '.join(SPLITS)}")
    key = batch.labels if split == "label" else batch.inputs[:, 0]
    ranks = np.argsort(np.argsort(key, kind="stable"))
    return Stream(schema, batch, ranks * nodes // len(batch), nodes, sources=order)


def _take_turns(order: Integers, sites: Integers) -> Integers:
    return order[np.lexsort((sites[order], places_within(sites[order])))]
