"""Takes a node to its fleet's latest generation. Until `finish`, it serves and learns as before."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from random import Random

from msgspec.structs import replace as replace_fields

from kernelmesh.errors import InputError
from kernelmesh.member.examples import examples_for
from kernelmesh.member.generation import Derived, have_same_features
from kernelmesh.member.incumbent import IncumbentState
from kernelmesh.member.journal import Entry
from kernelmesh.member.node import Node
from kernelmesh.member.participant import Participant
from kernelmesh.member.shared_model import PoolingWithFleet, SharedModel
from kernelmesh.member.streams import stream_models
from kernelmesh.model.imputation import Imputer
from kernelmesh.schema.conversion import has_all_inputs
from kernelmesh.schema.schema import Job, Schema

# For the samples that wait for a label within the archive.
_WAITING_BYTES = 32 << 20
# Scattered estimates teach that a new input does nothing, which the real values must outweigh.
_SCATTERED = 0.1


class Refit:
    """If it `needs_archive`, give `learn` every entry that the node has learned, and only then
    call `finish`. `learn` does not touch the node, and may run in another thread.
    """

    def __init__(self, node: Node) -> None:
        self._node, self.generation = node, node.generations.latest
        self.model, self._poolings = node.generations.derive(self.generation)
        self._models = stream_models(self.model)
        # If any node has forgotten samples, nothing may be taken from the old shared model.
        self._forgets = node.has_forgotten or self.generation.forgetting != node.running.forgetting
        self._has_same_features = have_same_features(node.model, self.model)
        self.needs_archive = node.has_forgotten or not self._has_same_features
        self._imputer = cache(partial(Imputer, model=self.model, scattered=_SCATTERED))
        streams = range(len(self._models))
        may_ask = (
            self.needs_archive and not self._forgets and self.model.schema.job == Job.CALIBRATE
        )
        self._examples = [examples_for(self.model, node, at) if may_ask else None for at in streams]
        # For each stream, the old shared model in the new one's terms, if it may be used.
        self._starts = list(map(self._start, streams))
        self._replayer = self._make_replayer() if self.needs_archive else None
        self._lacked_inputs = False

    def learn(self, entries: Iterable[tuple[Entry, Schema]]) -> None:
        """Entries come in order, each with the schema that it was written in."""
        assert self._replayer
        for entry, schema in Entry.joined(entries):
            self._note_inputs(has_all_inputs(schema, self.model.schema))
            converted = entry.converted(schema, self.model.schema)
            if self._lacked_inputs and schema.job == Job.CALIBRATE:
                inputs = self._imputer(schema).convert(entry.batch.inputs)
                converted = replace_fields(converted, batch=replace(converted.batch, inputs=inputs))
            for _ in converted.learn(self._replayer, lambda: 0.0):
                pass

    def finish(self, now: float) -> None:
        node, source = self._node, self._replayer or self._node
        self._note_inputs(has_all=True)
        incumbents = list(map(self._incumbent, node.participants))
        for stream, participant in enumerate(source.participants):
            participant.follow()
            participant.learner.rejoin(afresh=self._forgets or self.needs_archive)
            if examples := self._examples[stream]:
                learned = node.participants[stream].learner.progress().own_samples
                participant.learner.make_up(learned, examples)
        score = node.score
        if self._replayer and not node.has_forgotten:
            self._replayer.job.succeed(node.job)
        if node.has_forgotten:
            score = source.score
            score.clear_totals()
            # Only now, so that the fleet is not without this node's other samples meanwhile.
            with suppress(InputError):  # it has been retired since, and so has left the fleet
                node.generations.forget(now)
            self.generation = node.generations.latest
        snapshot = replace_fields(source.save(), score=score.save(), has_forgotten=False)
        node.load(
            replace_fields(snapshot, generation=self.generation, frozen=[], incumbents=incumbents)
        )
        for stream, participant in enumerate(node.participants):
            incumbent, examples = participant.incumbent, self._examples[stream]
            if incumbent and examples and incumbent.misses_an_input(examples):
                participant.incumbent = None
            participant.begin(self._starts[stream], now)
        node.replica.announce_generation(self.generation.number, now)

    def _note_inputs(self, has_all: bool) -> None:
        """Samples from before an input was added give way to those that have it."""
        if self._replayer and self._lacked_inputs and has_all:
            for participant in self._replayer.participants:
                participant.discount()
        self._lacked_inputs = not has_all

    def _start(self, stream: int) -> SharedModel | None:
        if examples := self._examples[stream]:
            return SharedModel((self._poolings[stream].imitate(examples),), is_total=True)
        model, shared = self._node.participants[stream].served_model()
        is_usable = not self._forgets and have_same_features(model, self._models[stream])
        return shared if is_usable and shared.contributions else None

    def _make_replayer(self) -> Node:
        """A node with no links, to which the old shared model seems to be its fleet's."""
        poolings = [
            PoolingWithFleet(pooling, start) if start else pooling
            for pooling, start in zip(self._poolings, self._starts, strict=True)
        ]
        return Node(
            self.model,
            self._node.generations.method,
            replace(self._node.context, rng=Random(0)),
            derive_from=lambda _: Derived(self.model, poolings),
            waiting_bytes=_WAITING_BYTES,
        )

    def _incumbent(self, old: Participant) -> IncumbentState | None:
        node, samples = self._node, old.served_learner().progress().samples
        if not samples or node.has_forgotten or (self._forgets and not self._has_same_features):
            return None
        serving = old.incumbent.save() if old.incumbent else None
        if serving and not serving.has_same_features and not self._forgets:
            return IncumbentState(serving.generation, serving.shared, serving.learner, samples)
        shared = serving.shared if serving and serving.has_same_features else old.shared_model()
        if self._has_same_features:
            expected = 0 if self._forgets else samples
            return IncumbentState(self.generation, shared, old.learner.save(), expected, True)
        return IncumbentState(node.running, shared, old.learner.save(), samples)
