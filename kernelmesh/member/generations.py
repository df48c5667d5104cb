"""A member's part in its fleet's generations: it adopts the highest, and may propose the next."""

import json
import zlib
from collections.abc import Callable
from functools import lru_cache, partial

from msgspec import Struct
from msgspec.structs import replace

from kernelmesh import stored
from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError, PeerError
from kernelmesh.learners.base import Method
from kernelmesh.learners.settings import Settings, settings_of
from kernelmesh.member.generation import Derived, Generation, derive, have_same_features
from kernelmesh.member.revision import Revision
from kernelmesh.member.streams import model_of_recipe
from kernelmesh.model.file import Model
from kernelmesh.model.recipe import Recipe
from kernelmesh.replication.ledger.names import GENERATIONS
from kernelmesh.replication.replica import Replica
from kernelmesh.replication.subscriber import Subscriber

_MOST_PROPOSALS = 16
_DRAWN_ROWS = 1000
_REPORTED_S = 86_400.0


class Proposal(Struct, frozen=True):
    """A generation that this member made. It is made again if a rival wins."""

    revision: Revision | None  # None is for forgetting
    number: int
    id: int
    changes: list[str]
    # The revision's sample is raw data, so only its columns' names and their recipe are kept.
    sampled: tuple[str, ...] = ()
    recipe: bytes = b""

    def drawn_sample(self) -> dict[str, Floats]:
        if not self.sampled:
            return {}
        recipe = Recipe.from_bytes(self.recipe)
        schema, rows = recipe.schema, recipe.sample(_DRAWN_ROWS)
        columns = zip((*schema.names, schema.target), (*rows.inputs.T, rows.labels), strict=True)
        return {name: column for name, column in columns if name in self.sampled}


class Proposals(Struct):
    made: list[Proposal] = []
    problem: str = ""  # about those that lost, and could not be made again


class Generations(Subscriber):
    def __init__(
        self,
        founding: Model,
        method: Method,
        replica: Replica,
        derive_from: Callable[[Generation], Derived] | None = None,
    ) -> None:
        """A simulator gives `derive_from`, so that its members can share the work."""
        self.founding, self.method = founding, method
        # Deriving takes long, and the last model is needed beside the next.
        self._derive = derive_from or lru_cache(2)(partial(derive, founding, method))
        self.latest = Generation()
        self.proposals = Proposals()
        # Called before the ledger drops the last generation's streams. `observers` are, after.
        self.before_change: Callable[[], None] = lambda: None
        self.observers: list[Callable[[], object]] = []
        self._replica = replica
        self._has_changed = False
        self._reported_until = 0.0
        replica.subscribe(GENERATIONS, self)
        replica.replace_streams(self.latest.first_stream, self.derive(self.latest).poolings)

    @property
    def recipe(self) -> Recipe:
        return Recipe.of_model(self.derive(self.latest).model)

    @property
    def problems(self) -> list[str]:
        return [self.proposals.problem] if self.proposals.problem else []

    def derive(self, generation: Generation) -> Derived:
        """Later generations that differ only in their ancestry share one model."""
        number = min(generation.number, 1)
        return self._derive(Generation(number, generation.recipe, generation.settings))

    def revise(self, revision: Revision, now: float, dry_run: bool = False) -> list[str]:
        """Returns what changes, in words."""
        before = self.derive(self.latest).model
        generation = self._revised(revision, before)
        changes = _differences(before, self.derive(generation).model)
        changes += [f"fit the scales of {', '.join(revision.sample)}"] * bool(revision.sample)
        if not changes:
            raise InputError("the revision changes nothing")
        self._check(generation)
        if not dry_run:
            self._propose(generation, revision, changes, now)
        return changes

    def forget(self, now: float, dry_run: bool = False) -> None:
        """Make every member start the shared model again, from its own samples alone."""
        mark = zlib.crc32(f"{self._replica.name} {self.latest.id}".encode())
        self._check(generation := self.latest.following(forgetting=mark))
        if not dry_run:
            self._propose(generation, None, ["forget samples"], now)

    def refit(self, recipe: Recipe, now: float, dry_run: bool = False) -> None:
        """The fleet's own refit is not made again if a rival wins."""
        self._check(generation := self.latest.following(recipe=recipe.to_bytes()))
        if not dry_run:
            self._publish(generation, now)

    def adopt(self, rank: int, body: bytes) -> None:
        try:
            generation = stored.decode(body, Generation)
            if generation.rank != rank or not generation.number:
                raise ValueError("its number does not match")
            model, poolings = self.derive(generation)
        except (InputError, ValueError) as error:
            raise PeerError(f"a generation cannot be run here: {error}") from error
        self.before_change()
        self.latest, self._has_changed = generation, True
        self._replica.replace_streams(generation.first_stream, poolings)
        self._replica.limit_bytes(settings_of(model, Settings).bytes_per_hour)
        self.notify()

    def notify(self) -> None:
        for observe in self.observers:
            observe()

    def restart(self, now: float) -> None:
        self._reported_until = now + _REPORTED_S

    def act(self, now: float) -> None:
        if now > self._reported_until:
            self.proposals.problem = ""
        if not self._has_changed:
            return
        self._has_changed = False
        made, is_rival = self.proposals.made, self.latest.is_rival_of
        lost = [each for each in made if is_rival(each.number, each.id)]
        self.proposals.made = [each for each in made if not is_rival(each.number, each.id)]
        if failures := [failure for each in lost if (failure := self._make_again(each, now))]:
            self.proposals.problem, self._reported_until = "; ".join(failures), now + _REPORTED_S

    def _make_again(self, proposal: Proposal, now: float) -> str:
        """Returns why that could not be done, if so."""
        try:
            if proposal.revision:
                self.revise(replace(proposal.revision, sample=proposal.drawn_sample()), now)
            else:
                self.forget(now)
        except InputError as error:
            return (
                f"the revision to {' and '.join(proposal.changes)} lost to another that was made "
                f"at the same time, and could not be applied after it: {error}"
            )
        return ""

    def _revised(self, revision: Revision, before: Model) -> Generation:
        schema = revision.schema_from(before.schema)
        settings = tuple(sorted((dict(self.latest.settings) | revision.settings).items()))
        generation = self.latest.following(settings=settings)
        if schema != before.schema or revision.sample:
            return replace(
                generation, recipe=self.recipe.revised(schema, revision.sample).to_bytes()
            )
        if generation.recipe:
            return generation
        # The model file's features stay, unless a setting such as the seed is about them.
        recipe, after = self.recipe, self.derive(generation).model
        models = (model_of_recipe(self.method, recipe, each.settings) for each in (before, after))
        return (
            generation
            if have_same_features(*models)
            else replace(generation, recipe=recipe.to_bytes())
        )

    def _propose(
        self, generation: Generation, revision: Revision | None, changes: list[str], now: float
    ) -> None:
        self._publish(generation, now)
        proposal = Proposal(revision, generation.number, generation.id, changes)
        if revision and (sampled := tuple(revision.sample)):
            bare = replace(revision, sample={})
            proposal = replace(proposal, revision=bare, sampled=sampled, recipe=generation.recipe)
        self.proposals.made = [*self.proposals.made, proposal][-_MOST_PROPOSALS:]

    def _publish(self, generation: Generation, now: float) -> None:
        self._replica.publish_generation(generation.rank, stored.encode(generation), now)

    def _check(self, generation: Generation) -> None:
        if silenced := self._replica.origin.silenced:
            raise InputError(silenced)
        self.derive(generation)


def _differences(before: Model, after: Model) -> list[str]:
    old, new = before.schema, after.schema
    old_settings, new_settings = json.loads(before.settings), json.loads(after.settings)
    return [
        *(f"remove the input {each.name}" for each in old.inputs if each not in new.inputs),
        *(f"add the input {e.name}, a {e.kind}" for e in new.inputs if e not in old.inputs),
        *(f"add the class {name}" for name in new.classes if name not in old.classes),
        *(
            f"set {key} to {json.dumps(value)}"
            for key, value in new_settings.items()
            if old_settings.get(key, value) != value
        ),
    ]
