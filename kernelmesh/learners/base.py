"""The interface between a method and the fleet member that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from kernelmesh.arrays import Arrays, Floats, Integers
from kernelmesh.errors import InputError
from kernelmesh.learners.settings import Settings, parse_settings, settings_to_json
from kernelmesh.model.file import Model
from kernelmesh.model.quantiles import TARGET_RANGE, fit_quantiles
from kernelmesh.model.recipe import Recipe
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.conversion import renumber
from kernelmesh.schema.schema import Schema
from kernelmesh.wire.update import Contribution, Increment, Layout

Shared = TypeVar("Shared")
# It looks for features that would predict better. It touches no learner, so any thread may run it.
Search = Callable[[], Recipe | None]

# When watching, a score above this is an alarm.
ALARM_SCORE = 1.0

# More rows would take memory, and give no better scales.
_MAX_SAMPLE_ROWS = 4000


class Doubt(NamedTuple):
    """A reason to trust an answer less. Its text is the warning that users see."""

    kind: str  # one of _WARNINGS
    input: str = ""  # the input that it is about, if any

    def __str__(self) -> str:
        return _WARNINGS[self.kind].format(self.input)


_WARNINGS = {
    "untrained": "the fleet has learned nothing yet",
    "disagreement": "the references disagree",
    "missing": "{} is missing",
    "stuck": "{} is stuck at one value",
    "out_of_range": "{} is outside the range that the fleet has labels for",
    "short_history": "the site has little history yet",
    "warming_up": "the site has too few readings yet for any to be unusual",
    "revised": "the answer is {}, which the sender's schema lacks",
    "event": "most of the fleet's sites are alarming, so this is not one device's fault",
}


@dataclass(frozen=True, slots=True)
class Estimate:
    """Predictions for some rows, in the target's own units or as class indices.

    With several targets or horizons, the values and the interval have a second axis for them.
    """

    values: Floats  # (rows,) what the node serves
    shared_values: Floats  # (rows,) the shared model alone
    interval: Floats | None = None  # (rows, 2) a 90% interval, for regression
    probabilities: Floats | None = None  # (rows, classes)
    doubts: NDArray[np.object_] | None = None  # (rows,) tuples of Doubt; None if no row has any
    culprits: Integers | None = None  # (rows,) when watching: the input most to blame for a score

    def __getitem__(self, rows: slice | Integers) -> "Estimate":
        parts: list[Any] = [None if part is None else part[rows] for part in self.parts()]
        return Estimate(*parts)

    def parts(self) -> list[Any]:
        return [getattr(self, name) for name in self.__slots__]

    def converted(self, source: Schema, target: Schema) -> "Estimate":
        """With classes numbered as in `target`. One that it lacks becomes the first."""
        if source.classes == target.classes:
            return self
        values, shared_values = (
            np.nan_to_num(renumber(each, source.classes, target.classes))
            for each in (self.values, self.shared_values)
        )
        probabilities = self.probabilities
        if probabilities is not None:
            probabilities = probabilities @ np.equal.outer(source.classes, target.classes)
        return replace(
            self, values=values, shared_values=shared_values, probabilities=probabilities
        )

    def row_doubts(self) -> NDArray[np.object_]:
        return no_doubts(len(self.values)) if self.doubts is None else self.doubts

    @staticmethod
    def join(estimates: Sequence["Estimate"]) -> "Estimate":
        if len(estimates) == 1:
            return estimates[0]
        if any(estimate.doubts is not None for estimate in estimates):
            estimates = [replace(each, doubts=each.row_doubts()) for each in estimates]
        columns = zip(*(estimate.parts() for estimate in estimates), strict=True)
        parts: list[Any] = [None if each[0] is None else np.concatenate(each) for each in columns]
        return Estimate(*parts)

    @staticmethod
    def side_by_side(estimates: Sequence["Estimate"]) -> "Estimate":
        """Estimates of several numbers for the same rows, as one."""
        columns = zip(*(estimate.parts()[:3] for estimate in estimates), strict=True)
        parts: list[Any] = [None if each[0] is None else np.stack(each, 1) for each in columns]
        doubts = no_doubts(len(parts[0]))
        for estimate in estimates:
            for row, more in enumerate(() if estimate.doubts is None else estimate.doubts):
                if more:
                    doubts[row] = tuple(dict.fromkeys(doubts[row] + more))
        return replace(Estimate(*parts), doubts=doubts)


def no_doubts(rows: int) -> NDArray[np.object_]:
    doubts = np.empty(rows, object)
    doubts.fill(())
    return doubts


@dataclass(frozen=True, slots=True)
class NodeContext:
    """What sets one learner apart from the others in its fleet."""

    name: str
    rng: Random  # not numpy's, which would add 3 MB to every node
    position: tuple[float, float] | None = None  # latitude and longitude, in degrees


class Note(NamedTuple):
    """Bytes for one neighbour, or for all if `to` is None. A note may be lost."""

    to: str | None
    body: bytes


class Gauge(NamedTuple):
    """Exported as the metric `kernelmesh_<name>`, with `label` as its `part` if not empty."""

    name: str
    label: str
    value: float


class Standing(NamedTuple):
    samples: int
    weight: float  # share of the shared model, from 0 to 1
    suspect: bool = False
    reason: str = ""  # why it is suspect, in words


class Progress(NamedTuple):
    """How far a learner and the shared model that it follows have got."""

    samples: int = 0  # in the shared model
    loss: float = 0.0  # the shared model's recent mean squared error, in the target's units
    own_samples: int = 0
    is_drifting: bool = False  # so the shared model is being corrected


class Examples(NamedTuple):
    """Rows, and what the shared model of an earlier generation made of them."""

    inputs: Floats
    weights: Floats
    values: Floats
    probabilities: Floats | None
    fleet: Progress


class Learner(ABC):
    """One node's side of a method. Inputs and labels are in the form that Batch describes.

    A method with a Pooling overrides `follow` and `propose`. One that talks only to its
    neighbours overrides `greet`, `part`, `hear` and `speak`.
    """

    # Publish nothing more until a link has acknowledged the last update.
    awaits_acknowledgement = False

    @property
    def is_catching_up(self) -> bool:
        """Whether it wants chances to publish as in a pause, though samples keep coming."""
        return False

    @abstractmethod
    def predict(self, inputs: Floats) -> Estimate:
        """Predict any number of rows, zero too, and change nothing."""

    @abstractmethod
    def learn(self, inputs: Floats, labels: Floats, served: Estimate | None = None) -> Estimate:
        """Predict each row without its own or any later label, and learn from it.

        There are from 1 to `stride()` rows, each with a label. It may stop early, and the estimate
        then has fewer. `served` is the prediction made earlier for one row whose label came late.
        """

    def predict_value(self, row: Floats) -> float:
        """`predict` for one (inputs,) row and its value alone, which a method may do faster."""
        return self.predict(row[None]).values.item()

    def learn_row(self, row: Floats, label: float) -> None:
        """The same for `learn`."""
        self.learn(row[None], np.array([label]))

    def unlearn(self, row: Floats, label: float) -> None:
        """Take back what was learned from one (inputs,) row and its label, if the method can."""

    def stride(self) -> int:
        """The most rows to learn before the next chance to publish or speak."""
        return 1

    def observe(self, inputs: Floats) -> Estimate:
        """Predict rows of the stream that have no label, and note what they say of the sensors."""
        return self.predict(inputs)

    def gauges(self) -> list[Gauge]:
        return []

    def problems(self) -> list[str]:
        """What an operator should look into."""
        return []

    @abstractmethod
    def save(self) -> bytes:
        """All that `load` needs to continue exactly as this learner would."""

    @abstractmethod
    def load(self, state: bytes) -> None: ...

    def follow(self, shared: Any) -> None:
        """Adopt the Pooling's shared model. Called before first use, and after `load`."""

    def propose(self, published: Contribution, paused: bool) -> Increment | None:
        """Return a change to this node's contribution, which will then be published.

        Called after each `learn`, unless a budget or an acknowledgement holds it back. Once the
        stream has paused it is called with `paused` true, and again after each change to the
        shared model.
        """
        return None

    def progress(self) -> Progress:
        return Progress()

    def ignore_drift(self) -> None:
        """Until the next `follow`, answer by what lasts of the shared model."""

    def rejoin(self, afresh: bool) -> None:
        """A new generation begins. If `afresh`, keep only what its own samples taught it."""

    def discount(self) -> None:
        """The samples so far lacked an input, so let later ones take their place."""

    def make_up(self, samples: int, examples: Examples) -> None:
        """Let the examples stand in for as many of these `samples` as it has not learned."""

    def search(self, rows: Batch) -> Search | None:
        """On the node's latest labelled rows. None unless they can stand for the fleet's."""
        return None

    def greet(self, neighbour: str) -> None:
        """A link has come up."""

    def part(self, neighbour: str) -> None:
        """A link has gone down."""

    def hear(self, neighbour: str, note: bytes) -> None:
        """Take in a neighbour's note. Raises PeerError, with nothing changed, if malformed."""

    def speak(self) -> list[Note]:
        """Hand over the notes made since the last call."""
        return []


class Pooling(ABC, Generic[Shared]):
    """How a method turns the ledger into its shared model.

    It holds no state, and gives finite results for any contribution that the layout can decode.
    Contributions come sorted by origin, so that every member sums them in one order.
    """

    layout: Layout
    total_layout: Layout  # of the fusion centre's stream
    # The constants by which it pools. Members whose rules differ refuse each other.
    rules = ""

    @abstractmethod
    def pool(self, contributions: tuple[Contribution, ...]) -> Shared:
        """Combine any number of contributions, zero too."""

    @abstractmethod
    def standings(self, contributions: tuple[Contribution, ...]) -> list[Standing]: ...

    @abstractmethod
    def summarise(
        self, contributions: tuple[Contribution, ...], published: Contribution
    ) -> Increment | None:
        """At a fusion centre: move the published total toward the true one, if worth the bits."""

    @abstractmethod
    def read_total(self, total: Contribution) -> Shared:
        """At a node: the shared model that a fusion centre has published."""

    def imitate(self, examples: Examples) -> Contribution:
        """A total whose model answers as the examples do."""
        return self.total_layout.empty


@dataclass(frozen=True)
class Method:
    name: str
    settings: type[Settings]
    # Draws and fits what the fleet must agree on, from a sample whose labels may be missing.
    prepare: Callable[[Schema, Batch, Any], Arrays]
    learner: Callable[[Model, NodeContext], Learner]
    pooling: Callable[[Model], Pooling[Any]] | None = None
    # The simulator and the demo deal one row per node between exchanges, as the method assumes.
    lockstep: bool = True

    def build_model(
        self, schema: Schema, sample: Batch, options: Mapping[str, object], nodes: int | None = None
    ) -> Model:
        """`nodes` is the size of the fleet, if known, for the methods that depend on it."""
        if nodes and "nodes" in self.settings.__struct_fields__:
            options = {"nodes": nodes, **options}
        settings = parse_settings(self.settings, options)
        if len(sample) > _MAX_SAMPLE_ROWS:
            # Not every nth row, which could pick one site or one hour.
            rows = np.random.default_rng(0).choice(len(sample), _MAX_SAMPLE_ROWS, replace=False)
            sample = sample[np.sort(rows)]
        arrays = self.prepare(schema, sample, settings) | {TARGET_RANGE: _range_of(sample.labels)}
        arrays |= fit_quantiles(sample.inputs)
        return Model(schema, self.name, settings_to_json(settings), arrays)

    def pooling_for_centre(self) -> Callable[[Model], Pooling[Any]]:
        if self.pooling is None:
            raise InputError(f"{self.name} shares no model, so it cannot use a fusion centre")
        return self.pooling


def _range_of(labels: Floats) -> Floats:
    """The sample's lowest and highest label, but for a few that may be faults."""
    known = labels[~np.isnan(labels)]
    return np.quantile(known, [0.01, 0.99], method="nearest") if len(known) else np.zeros(2)
