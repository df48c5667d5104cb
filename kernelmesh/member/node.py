"""One node: a replica, a learner on each stream, and the job that they do."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct

from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError
from kernelmesh.learners.base import Estimate, Learner, Method, NodeContext
from kernelmesh.learners.settings import Settings, settings_of
from kernelmesh.member.calibrating import Calibrating
from kernelmesh.member.forecasting import Forecasting
from kernelmesh.member.generation import Derived, Generation
from kernelmesh.member.generations import Generations
from kernelmesh.member.history import Events
from kernelmesh.member.incumbent import Incumbent, IncumbentState
from kernelmesh.member.job import JobRunner
from kernelmesh.member.outcome import Outcome
from kernelmesh.member.participant import Participant
from kernelmesh.member.pending import Pending, Windows
from kernelmesh.member.recent import RecentRows
from kernelmesh.member.rehearsal import check_model
from kernelmesh.member.score import Score
from kernelmesh.member.shared_model import SharedModel
from kernelmesh.member.sites import calibrate_sites
from kernelmesh.member.streams import stream_models
from kernelmesh.member.targets import SeveralTargets
from kernelmesh.member.watching import Watching
from kernelmesh.model.file import Model
from kernelmesh.replication.ledger.names import check_node_name
from kernelmesh.replication.link.timing import Timing
from kernelmesh.replication.replica import Replica
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Job
from kernelmesh.schema.values import fold
from kernelmesh.v1.link_pb2 import ROLE_PEER, ROLE_SPOKE

# A long batch is worked through in slices. That bounds its working memory, and lets a service
# answer other calls in between.
_SLICE_ROWS, _SLICE_VALUES = 500, 1 << 19


class Snapshot(Struct):
    """What a node has made of its samples. Its replica and its waiting samples are kept apart."""

    learners: list[bytes]  # one for each stream
    rows: list[int]  # that each has seen
    score: bytes
    job: bytes = b""
    generation: Generation = Generation()  # that all of this belongs to
    # Each of these has an entry for each stream, or none.
    frozen: list[SharedModel] = []
    incumbents: list[IncumbentState | None] = []
    recent: list[Batch] = []
    has_forgotten: bool = False


class Node:
    def __init__(
        self,
        model: Model,
        method: Method,
        context: NodeContext,
        timing: Timing | None = None,
        has_centre: bool = False,
        derive_from: Callable[[Generation], Derived] | None = None,
        replica: Replica | None = None,
        waiting_bytes: int | None = None,
        keeps_rows: bool = True,
    ) -> None:
        """A simulator gives `derive_from` and the `replica`, so that its nodes can share work.

        Only a node that `keeps_rows` can find better features for its fleet.
        """
        if model.is_from_file:
            check_model(model, method)
        self.name = check_node_name(context.name)
        self.founding, self.context = model, context
        self.replica = replica or Replica(
            self.name,
            ROLE_SPOKE if has_centre else ROLE_PEER,
            model.digest,
            timing or Timing(),
            # Drawn from now, before a snapshot can restore it: clones must draw differently.
            context.rng,
            settings_of(model, Settings).bytes_per_hour,
        )
        self.ledger = self.replica.ledger
        self.generations = Generations(model, method, self.replica, derive_from)
        self.generations.before_change = self._freeze
        self.pending = Pending(model.schema, waiting_bytes)
        self.has_forgotten = False  # samples that its learners still hold
        self._keeps_rows = keeps_rows
        self._start(self.generations.latest)

    @property
    def generation(self) -> int:
        return self.running.number

    @property
    def needs_refit(self) -> bool:
        return self.has_forgotten or self.running != self.generations.latest

    @property
    def learner(self) -> Learner:
        return self.participant.learner

    @property
    def problems(self) -> list[str]:
        replica = self.replica
        problems = [*replica.problems, *self.generations.problems, *self.job.problems()]
        if replica.awaits_acknowledgement() and not (
            replica.has_company or replica.origin.silenced
        ):
            problems.append(
                f"{self.model.method} takes no further step until this node has a link; give it "
                "one, or for a lone node make the model file with --set nodes=1"
            )
        return problems

    @property
    def waiting(self) -> int:
        """The samples that await a label by id."""
        return len(self.pending) + self.job.waiting()

    @property
    def expired(self) -> int:
        """The samples and labels that gave way before they were joined."""
        return self.pending.expired + self.job.expired()

    def slices(self, rows: int) -> list[slice]:
        """Cut a batch's rows. There is at least one slice."""
        size = self._slice_rows
        return [slice(start, start + size) for start in range(0, max(1, rows), size)]

    def predict(self, inputs: Floats) -> Estimate:
        """For rows that have no time or site."""
        return self.predict_batch(Batch(inputs, np.full(len(inputs), np.nan)))

    def predict_batch(self, batch: Batch) -> Estimate:
        return Estimate.join([self.job.predict(batch[rows]) for rows in self.slices(len(batch))])

    def learn(self, batch: Batch, now: float, windows: Windows | None = None) -> Outcome:
        """Predict every row in order, and learn from those that have a label."""
        return self.job.learn(batch, now, windows)

    def predict_value(self, row: Floats) -> float:
        """`predict` for one (inputs,) row and its value alone."""
        return self.participant.predict_value(row)

    def learn_row(self, row: Floats, label: float, now: float) -> None:
        """`learn` for one labelled row, for a caller that keeps its own score."""
        self.participant.learn_row(row, label, now)

    def sites_to_accept(self, site: str | None) -> tuple[str, ...]:
        """The site, which must be a known one, or else all that alarm."""
        return self._watching().sites_to_accept(site and fold(site))

    def accept(self, site: str | None, now: float) -> list[str]:
        """Make a site's present readings normal, or those of all that alarm. Returns the sites."""
        sites = self.sites_to_accept(site)
        self.accept_sites(sites, now)
        return list(sites)

    def accept_sites(self, sites: Sequence[str], now: float) -> None:
        self._watching().accept(sites, now)

    def forget(self) -> None:
        """Samples have left the archive. A refit learns the rest, and then tells the fleet."""
        self.has_forgotten = True
        self.generations.notify()

    def shared_model(self) -> SharedModel:
        """The one that goes with `model`."""
        return self.participant.shared_model()

    def save(self) -> Snapshot:
        streams = self.participants
        return Snapshot(
            learners=[each.learner.save() for each in streams],
            rows=[each.history.rows for each in streams],
            score=self.score.save(),
            job=self.job.save(),
            generation=self.running,
            frozen=[each.frozen for each in streams if each.frozen],
            incumbents=[each.incumbent.save() if each.incumbent else None for each in streams],
            recent=[each.recent.batch() for each in streams if each.recent],
            has_forgotten=self.has_forgotten,
        )

    def load(self, snapshot: Snapshot) -> None:
        """Restore a new node after its replica, or take on a later generation."""
        if snapshot.generation != self.running or self.has_forgotten:
            self.pending.convert(
                self.model.schema, self.generations.derive(snapshot.generation).model.schema
            )
            self._start(snapshot.generation)
        self.has_forgotten = snapshot.has_forgotten
        for each, frozen in zip(self.participants, snapshot.frozen, strict=False):
            each.freeze(frozen)
        for each, recent in zip(self.participants, snapshot.recent, strict=False):
            if each.recent:
                each.recent.add(recent.inputs, recent.labels)
        for stream, incumbent in enumerate(snapshot.incumbents):
            if incumbent:
                self.participants[stream].incumbent = self._load_incumbent(stream, incumbent)
        for each, state, rows in zip(
            self.participants, snapshot.learners, snapshot.rows, strict=True
        ):
            each.learner.load(state)
            each.history.rows = rows
        self.score.load(snapshot.score)
        if snapshot.job:
            self.job.load(snapshot.job)

    def take_history(self) -> list[Events]:
        return [each.history.take() for each in self.participants]

    def _watching(self) -> Watching:
        if not isinstance(self.job, Watching):
            raise InputError("this fleet does not watch, so it has no alarms to accept")
        return self.job

    def _start(self, generation: Generation) -> None:
        """Make learners and a job with nothing learned."""
        self.running = generation
        self.model, poolings = self.generations.derive(generation)
        models, schema = stream_models(self.model), self.model.schema
        self.participants: list[Participant] = []  # by stream
        for at, model in enumerate(models):
            stream, pooling = generation.first_stream + at, poolings[at] if poolings else None
            learner = self.generations.method.learner(model, self.context)
            self.participants.append(
                participant := Participant(model, learner, pooling, self.replica, stream)
            )
            if generation != self.generations.latest:
                participant.freeze(SharedModel((), is_total=False))
            else:
                self.replica.subscribe(stream, participant)
            if self._keeps_rows and schema.job == Job.CALIBRATE and pooling:
                participant.recent = RecentRows(len(model.schema.inputs))
        self.participant = self.participants[0]
        self.pooling = self.participant.pooling
        self.score = Score(models[0])
        self.job = self._start_job(models)
        columns = sum(1 + len(each.categories) for each in schema.inputs)
        self._slice_rows = min(_SLICE_ROWS, 1 + _SLICE_VALUES // (1 + columns))

    def _freeze(self) -> None:
        for each in self.participants:
            each.freeze(each.shared_model())

    def _load_incumbent(self, stream: int, state: IncumbentState) -> Incumbent:
        model = stream_models(self.generations.derive(state.generation).model)[stream]
        learner = state.shared.predictor(model, self.generations.method)
        learner.load(state.learner)
        return Incumbent(state, model, learner, self.participants[stream].model.schema)

    def _start_job(self, models: list[Model]) -> JobRunner:
        schema = self.model.schema
        if schema.job == Job.FORECAST:
            return Forecasting(self.model, self.participants, self.score)
        if schema.job == Job.WATCH:
            return Watching(self.participant, self.score)
        if schema.other_targets:
            return SeveralTargets(schema, models, self.participants, self.score)
        plain = Calibrating(self.participant, self.pending, self.score)
        return calibrate_sites(self.model, plain, self.pending)
