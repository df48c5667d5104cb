"""The state of an omkl or halk learner, from the named arrays of format 1."""

import msgspec

from kernelmesh.arrays import Arrays
from kernelmesh.learners.halk.descent import DescentState, DueStep
from kernelmesh.learners.halk.dictionary import DictionaryState
from kernelmesh.learners.halk.learner import Constraint, HalkState
from kernelmesh.learners.omkl.learner import OmklState, Sums


def migrate_omkl(arrays: Arrays) -> OmklState:
    sums = Sums(arrays["gathered"].item(), arrays["gradients"], arrays["losses"])
    return OmklState(sums, tuple(arrays["rng"].tolist()))


def migrate_halk(arrays: Arrays) -> HalkState:
    function = DictionaryState(
        atoms=arrays["function.atoms"],
        weights=arrays["function.weights"],
        squared_lengths=arrays["function._squared_lengths"],
        inverse=arrays["function._inverse"],
        steps_since_inversion=arrays["function._steps_since_inversion"].item(),
    )
    step = DueStep(arrays["_point"], arrays["_value"].item(), arrays["_slope"].item())
    descent = DescentState(function, arrays["samples"].item(), step if arrays["_due"] else None)
    constraints = msgspec.json.decode(
        arrays["constraints"].tobytes(), type=dict[str, tuple[float, float, int]]
    )
    return HalkState(descent, {name: Constraint(*each) for name, each in constraints.items()})
