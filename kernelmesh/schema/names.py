"""Which of a sample's keys stands for which of a schema's names."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from kernelmesh.schema.payload import flatten, is_flat
from kernelmesh.schema.schema import SAMPLE_ID, Job, Schema
from kernelmesh.schema.values import fold


def fold_name(name: str) -> str:
    """The form in which names are compared: `Temp C` is `temp_c`."""
    return fold(name.replace("_", " "))


class Names:
    """A key matches exactly, or else but for case and spacing if that leaves no doubt."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._inputs = frozenset(schema.names)
        self._all = self._inputs | {schema.target, SAMPLE_ID, schema.time, schema.site} - {""}
        folded = Counter(map(fold_name, self._all))
        self._folded = {fold_name(name): name for name in self._all if folded[fold_name(name)] == 1}
        self._has_paths = any("." in name for name in self._all)

    def match(self, keys: Iterable[str], labels: bool) -> dict[str, str]:
        """The key for each name that has one. A forecast needs its target even without `labels`."""
        found = {}
        for key in keys:
            if key in self._all:
                found[key] = key
            elif (name := self._folded.get(fold_name(str(key)))) is not None:
                found.setdefault(name, key)
        if not labels and not self._schema.horizons:
            found.pop(self._schema.target, None)
        return found

    def make_a_sample(self, names: Collection[str]) -> bool:
        """They hold an input, a series' reading, or a late label with what finds its sample."""
        if not self._inputs.isdisjoint(names):
            return True
        finds_sample = SAMPLE_ID in names or self._schema.time in names
        is_series = self._schema.job == Job.FORECAST or not self._inputs
        return self._schema.target in names and (finds_sample or is_series)

    def with_paths(self, record: Mapping[str, object]) -> Mapping[str, object]:
        """A model made from nested JSON has names such as `fields.co2`, and finds them there."""
        if self._has_paths and not is_flat(record):
            return {**dict(flatten(record)), **record}
        return record
