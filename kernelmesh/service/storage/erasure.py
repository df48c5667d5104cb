"""Finds the rows to forget a piece at a time, while samples come, and erases them in one commit."""

from array import array

import numpy as np

from kernelmesh.member.forgetting import Forgetting
from kernelmesh.service.storage.store import Store

_PIECE_ENTRIES, _PIECE_ROWS = 200, 20_000


class Erasure:
    """What it has found is void once another has been applied."""

    def __init__(self, store: Store, forgetting: Forgetting) -> None:
        self._store, self._forgetting = store, forgetting
        self._reached = 0
        # The entries that lose rows, and for each a bit for every row. There may be millions.
        self._numbers, self._masks = array("q"), list[bytes]()

    def look_further(self) -> bool:
        """Returns whether there is more to look at."""
        archive, forgetting = self._store.archive, self._forgetting
        enough_rows = forgetting.seen.rows + _PIECE_ROWS
        numbers = archive.numbers(after=self._reached)
        for number in numbers[:_PIECE_ENTRIES]:
            entry, schema, arrived, _ = archive.record(number)
            if (goes := forgetting.pick(entry, schema, arrived)).any():
                self._numbers.append(number)
                self._masks.append(np.packbits(goes).tobytes())
            self._reached = number
            if forgetting.seen.rows >= enough_rows:
                break
        return bool(numbers) and self._reached < numbers[-1]

    def apply(self) -> None:
        """Call within a checkpoint. An entry that loses all of its rows keeps its number."""
        store, archive = self._store, self._store.archive
        while self.look_further():
            pass
        if not store.is_archive_whole():
            store.waiting.erase_before(archive.record(each).entry for each in archive.numbers())
        store.waiting.erase(self._forgetting.waiting_keys())
        store.drop_checksums()  # that of a message of one row would confirm a guess at it
        kept = archive.numbers()
        for number, mask in zip(self._numbers, self._masks, strict=True):
            if number in kept:
                entry = archive.record(number).entry
                goes = np.unpackbits(np.frombuffer(mask, np.uint8), count=len(entry.batch))
                archive.rewrite(number, entry.without(goes > 0))
