"""Dealing the rows of a table to the nodes of a fleet."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kernelmesh.arrays import Integers
from kernelmesh.errors import InputError
from kernelmesh.learners.base import Method
from kernelmesh.model.file import Model
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema

SPLITS = ("round-robin", "label", "feature")
MODEL_SAMPLE_ROWS = 500
# Outside lock step, a node's turn grows to this share of the rows it has seen, up to a limit.
# Updates made during a round reach the others at its end, as if links had that much delay.
_TURN_SHARE = 1 / 24
LONGEST_TURN = 16


@dataclass(frozen=True)
class Stream:
    schema: Schema
    batch: Batch  # every row has a label
    owners: Integers  # the node that gets each row
    nodes: int
    positions: tuple[tuple[float, float], ...] = ()  # one per node, if known
    sample: Batch | None = None  # for the model file, in place of the stream's first rows

    def build_model(self, method: Method, options: Mapping[str, object]) -> Model:
        sample = self.sample or self.batch[:MODEL_SAMPLE_ROWS]
        return method.build_model(self.schema, sample, options, self.nodes)

    def rounds(self, lockstep: bool) -> Iterator[list[tuple[int, Integers]]]:
        """Cut the stream into rounds, each a list of nodes with the rows that they get."""
        start = 0
        while start < len(self.owners):
            turn = min(max(1, int(start / self.nodes * _TURN_SHARE)), LONGEST_TURN)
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
    """`sites` numbers each row's site from 0, and replaces `nodes` and `split`."""
    order = np.arange(len(batch))
    if shuffle is not None:
        order = np.random.default_rng(shuffle).permutation(len(batch))
    if sites is not None:
        order = _take_turns(order, sites)[:limit]
        return Stream(schema, batch[order], sites[order], int(sites.max()) + 1)
    batch = batch[order[:limit]]
    if split == "round-robin":
        return Stream(schema, batch, np.arange(len(batch)) % nodes, nodes)
    if split not in SPLITS:
        raise InputError(f"unknown split {split!r}; choose from {', '.join(SPLITS)}")
    key = batch.labels if split == "label" else batch.inputs[:, 0]
    ranks = np.argsort(np.argsort(key, kind="stable"))
    return Stream(schema, batch, ranks * nodes // len(batch), nodes)


def _take_turns(order: Integers, sites: Integers) -> Integers:
    by_site = order[np.argsort(sites[order], kind="stable")]
    turns = np.arange(len(order)) - np.searchsorted(sites[by_site], sites[by_site])
    return by_site[np.argsort(turns, kind="stable")]
