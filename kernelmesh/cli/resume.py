"""Finds how much of a file a node has already been fed.

The node keeps the place, in the same commit as the rows, so it is right for a node that has been
wiped or restored too. A file is known by its rows, and not by its name or its encoding.
"""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from kernelmesh.client import Client, Progress
from kernelmesh.schema.batch import Batch


class Fingerprint:
    """Of all rows so far, however they were cut into batches."""

    def __init__(self) -> None:
        self.rows = 0
        self._numbers, self._texts = hashlib.sha256(), hashlib.sha256()

    def add(self, batch: Batch) -> "Fingerprint":
        times = np.full(len(batch), np.nan) if batch.times is None else batch.times
        self._numbers.update(np.column_stack([batch.inputs, batch.labels, times]).tobytes())
        blank = ("",) * len(batch)
        pairs = zip(batch.ids or blank, batch.sites or blank, strict=True)
        self._texts.update("".join(f"{each}\n{site}\n" for each, site in pairs).encode())
        self.rows += len(batch)
        return self

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(self._numbers.digest() + self._texts.digest()).digest()[:16]

    @property
    def bookmark(self) -> bytes:
        return self.rows.to_bytes(8) + self.digest


class Place(NamedTuple):
    progress: Progress
    has_namesake: bool = False  # the node was fed another file that starts with the same row

    @property
    def rows(self) -> int:
        return int.from_bytes(self.progress.bookmark[:8])


def find_place(client: Client, batches: Iterator[Batch], again: bool) -> Place | None:
    """Returns None for a file that needs no place. Reads only as far as the node has been fed."""
    first = next(filter(len, batches), None)
    # A late label that comes again finds nothing waiting, and one that came too soon needs to.
    if first is None or (first.ids and np.isnan(first.inputs).all()):
        return None
    name, earlier = Fingerprint().add(first[:1]).digest.hex(), []
    for number in count(1):
        if not (unused := client.progress(f"feed-{name}-{number}")).sequence:
            break
        earlier.append(Place(unused))
    if again or not earlier:
        return Place(unused)
    bookmarks = set(_bookmarks(chain([first], batches), sorted({each.rows for each in earlier})))
    unchanged = [each for each in earlier if each.progress.bookmark in bookmarks]
    return max(unchanged, key=lambda each: each.rows, default=Place(unused, has_namesake=True))


def _bookmarks(batches: Iterable[Batch], lengths: list[int]) -> Iterator[bytes]:
    """Yield the bookmark after each of these numbers of rows, as far as there are rows."""
    fingerprint = Fingerprint()
    for batch in batches:
        while (wanted := lengths[0] - fingerprint.rows) <= len(batch):
            yield fingerprint.add(batch[:wanted]).bookmark
            batch, lengths = batch[wanted:], lengths[1:]
            if not lengths:
                return
        fingerprint.add(batch)
