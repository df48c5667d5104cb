"""Snapshots of objects that change as they learn."""

import json
from random import Random
from typing import ClassVar

import numpy as np

from kernelmesh.arrays import Arrays


class Stateful:
    """Saves and restores the attributes that `STATE` names.

    Each is an array, a number, a random generator or another Stateful. The names are part of the
    stored format: renaming one needs a migration.
    """

    STATE: ClassVar[tuple[str, ...]] = ()

    def snapshot(self) -> Arrays:
        arrays: Arrays = {}
        for name in self.STATE:
            match getattr(self, name):
                case Stateful() as part:
                    arrays |= {f"{name}.{key}": array for key, array in part.snapshot().items()}
                case Random() as rng:
                    arrays[name] = np.array(rng.getstate()[1])
                case value:
                    arrays[name] = np.array(value)
        return arrays

    def restore(self, arrays: Arrays) -> None:
        for name in self.STATE:
            match getattr(self, name):
                case Stateful() as part:
                    prefix = f"{name}."
                    keys = [key for key in arrays if key.startswith(prefix)]
                    part.restore({key.removeprefix(prefix): arrays[key] for key in keys})
                case Random() as rng:
                    rng.setstate((rng.VERSION, tuple(arrays[name].tolist()), None))
                case np.ndarray():
                    setattr(self, name, arrays[name].copy())
                case _:
                    setattr(self, name, arrays[name].item())


def pack_json(value: object) -> np.ndarray[tuple[int, ...], np.dtype[np.uint8]]:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)
