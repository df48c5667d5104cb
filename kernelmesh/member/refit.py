"""Takes a node to its fleet's latest generation. Until `finish`, it serves and learns as before."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
from msgspec.structs import replace as replace_fields

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Examples
from kernelmesh.member.generation import Derived, have_same_features
from kernelmesh.member.incumbent import IncumbentState
from kernelmesh.member.journal import Entry
from kernelmesh.member.node import Node
from kernelmesh.member.participant import Participant
from kernelmesh.member.shared_model import PoolingWithFleet, SharedModel
from kernelmesh.member.streams import stream_models
from kernelmesh.model.file import Model
from kernelmesh.model.imputation import Imputer
from kernelmesh.model.recipe import Recipe
from kernelmesh.schema.conversion import convert_inputs, has_all_inputs
from kernelmesh.schema.schema import Job, Schema

# The old shared model is asked about at least this many rows: the node's own, and then drawn ones.
_EXAMPLES, _FEWEST_DRAWN = 1500, 200
# A drawn row may be unlike any real one, and the old model arbitrary there.
_DRAWN_WEIGHT = 0.03
# For the samples that wait for a label within the archive.
_WAITING_BYTES = 32 << 20


class Refit:
    """If it `needs_archive`, give `learn` every entry that the node has learned, and only then
    call `finish`. `learn` does not touch the node, and may run in another thread.
    """

    def __init__(self, node: Node) -> None:
        self._node, self.generation = node, node.generations.latest
        self.model, self._poolings = node.generations.derive(self.generation)
        self._models = stream_models(self.model)
        self._forgets = self.generation.forgetting != node.running.forgetting
        self._has_same_features = have_same_features(node.model, self.model)
        self.needs_archive = node.has_forgotten or not self._has_same_features
        self._imputer = cache(lambda model, source: Imputer(Recipe.of_model(model), source))
        self._examples = list(map(self._ask_old_model, node.participants, self._models))
        # For each stream, the old shared model in the new one's terms, if it may be used.
        self._starts = list(map(self._start, range(len(self._models))))
        self._replayer = self._make_replayer() if self.needs_archive else None
        self._lacked_inputs = False

    def learn(self, entries: Iterable[tuple[Entry, Schema]]) -> None:
        """Entries come in order, each with the schema that it was written in."""
        assert self._replayer
        for entry, schema in Entry.joined(entries):
            self._note_inputs(has_all_inputs(schema, self.model.schema))
            converted = entry.converted(schema, self.model.schema)
            if self._lacked_inputs and schema.job == Job.CALIBRATE:
                inputs = self._complete(entry.batch.inputs, schema, self.model)
                converted = replace_fields(converted, batch=replace(converted.batch, inputs=inputs))
            for _ in converted.learn(self._replayer, lambda: 0.0):
                pass

    def finish(self, now: float) -> None:
        node, source = self._node, self._replayer or self._node
        self._note_inputs(has_all=True)
        incumbents = list(map(self._incumbent, node.participants))
        for old, new, examples in zip(
            node.participants, source.participants, self._examples, strict=True
        ):
            new.follow()
            new.learner.rejoin(afresh=self._forgets or self.needs_archive)
            if examples:
                new.learner.make_up(old.learner.progress().own_samples, examples)
        node.load(
            replace_fields(
                source.save(),
                score=node.score.save(),
                generation=self.generation,
                frozen=[],
                incumbents=incumbents,
                has_forgotten=False,
            )
        )
        for participant, start, examples in zip(
            node.participants, self._starts, self._examples, strict=True
        ):
            if (
                examples
                and participant.incumbent
                and participant.incumbent.misses_an_input(examples)
            ):
                participant.incumbent = None
            participant.begin(start, now)
        node.replica.announce_generation(self.generation.number, now)

    def _note_inputs(self, has_all: bool) -> None:
        """Samples from before an input was added give way to those that have it."""
        if self._replayer and self._lacked_inputs and has_all:
            for participant in self._replayer.participants:
                participant.discount()
        self._lacked_inputs = not has_all

    def _ask_old_model(self, old: Participant, model: Model) -> Examples | None:
        if self._forgets or self._has_same_features or self.model.schema.job != Job.CALIBRATE:
            return None
        old_model, shared = old.served_model()
        teacher = shared.predictor(old_model, self._node.generations.method)
        if not teacher.progress().samples:
            return None
        was = self._node.model
        # An input that is gone must vary in the drawn rows, or they would not show what it did.
        drawer = self.model if has_all_inputs(self.model.schema, was.schema) else was
        own = (
            old.recent.batch().inputs if old.recent else np.empty((0, len(old.model.schema.inputs)))
        )
        drawn = Recipe.of_model(drawer).draw(max(_EXAMPLES - len(own), _FEWEST_DRAWN))

        def rows_for(whole: Model, stream: Model) -> Floats:
            parts = [
                self._complete(own, old.model.schema, whole),
                self._complete(drawn, drawer.schema, whole),
            ]
            return convert_inputs(np.vstack(parts), whole.schema, stream.schema)

        estimate = teacher.predict(rows_for(was, old_model))
        estimate = estimate.converted(old_model.schema, model.schema)
        weights = np.repeat([1.0, _DRAWN_WEIGHT], [len(own), len(drawn)])
        return Examples(
            rows_for(self.model, model),
            weights,
            estimate.shared_values,
            estimate.probabilities,
            teacher.progress(),
        )

    def _complete(self, inputs: Floats, source: Schema, model: Model) -> Floats:
        """The rows in a model's schema, with estimates of the inputs that only it has."""
        return self._imputer(model, source).fill(convert_inputs(inputs, source, model.schema))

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
        # A forecast's features are numbered by input, so the old learner could not read the new.
        is_calibrating = self.model.schema.job == Job.CALIBRATE
        if (
            is_calibrating
            or self.model.schema.inputs[: len(node.model.schema.inputs)] == node.model.schema.inputs
        ):
            return IncumbentState(node.running, shared, old.learner.save(), samples)
        return None
