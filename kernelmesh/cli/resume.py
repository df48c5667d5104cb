"""Finds how much of a file a node has already been fed.

The node keeps the place, in the same commit as the rows, so it is right for a node that has been
wiped or restored too. A file is known by its rows, and not by its name or its encoding.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Integers
from kernelmesh.client import Client, Progress
from kernelmesh.errors import InputError
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema
from kernelmesh.tables.rows import Chunk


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
    progress: Progress  # to number messages from
    position: int = 0  # the file's rows, good or bad, that come before it
    rows: int = 0  # of those, the ones that the node has
    has_namesake: bool = False  # the node was fed another file that starts with the same row


# Reads the file from its start.
Reader = Callable[[Schema], Iterator[Chunk]]


def find_place(client: Client, read: Reader, schema: Schema, again: bool) -> Place | None:
    """Returns None for a file that needs no place. Reads only as far as the node has been fed."""
    place = _place_in(client, read(schema), again)
    if place is None or again:
        return place
    # Before a revision the same file gave other rows, and so had another place.
    for earlier in set(client.schemas()) - {schema}:
        with suppress(InputError):  # it may have none of that schema's columns
            if (old := _place_in(client, read(earlier), again)) and old.position > place.position:
                place = place._replace(position=old.position, rows=old.rows)
    return place


def _place_in(client: Client, chunks: Iterator[Chunk], again: bool) -> Place | None:
    parts = _good_rows(chunks)
    if (start := next(parts, None)) is None:
        return None
    first = start[0][:1]
    # A late label that comes again finds nothing waiting, and one that came too soon needs to.
    if first.ids and np.isnan(start[0].inputs).all():
        return None
    name, earlier = Fingerprint().add(first).digest.hex(), []
    for number in count(1):
        if not (unused := client.progress(f"feed-{name}-{number}")).sequence:
            break
        earlier.append(unused)
    if again or not earlier:
        return Place(unused)
    positions = dict(_bookmarks(chain([start], parts), sorted(set(map(_rows_of, earlier)))))
    unchanged = [
        Place(each, positions[each.bookmark], _rows_of(each))
        for each in earlier
        if each.bookmark in positions
    ]
    return max(unchanged, key=lambda each: each.rows, default=Place(unused, has_namesake=True))


def _rows_of(progress: Progress) -> int:
    return int.from_bytes(progress.bookmark[:8])


def _good_rows(chunks: Iterable[Chunk]) -> Iterator[tuple[Batch, Integers]]:
    """Each batch, with where its rows stand in the file."""
    offset = 0
    for chunk in chunks:
        if len(chunk.encoded.batch):
            yield chunk.encoded.batch, offset + chunk.encoded.rows
        offset += len(chunk.lines)


def _bookmarks(
    parts: Iterable[tuple[Batch, Integers]], lengths: list[int]
) -> Iterator[tuple[bytes, int]]:
    """Yield the bookmark and position after each of these numbers of rows, as far as there are."""
    fingerprint, position = Fingerprint(), 0
    for batch, positions in parts:
        while (wanted := lengths[0] - fingerprint.rows) <= len(batch):
            position = int(positions[wanted - 1]) + 1 if wanted else position
            yield fingerprint.add(batch[:wanted]).bookmark, position
            batch, positions, lengths = batch[wanted:], positions[wanted:], lengths[1:]
            if not lengths:
                return
        fingerprint.add(batch)
