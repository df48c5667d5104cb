"""What River asks of an estimator, given without depending on River."""

import copy
import pickle
from collections.abc import Iterator, Mapping
from typing import Any, Self

from kernelmesh.member.shared_model import SharedModel
from kernelmesh.model.file import Model


class RiverEstimator:
    """An estimator whose parameters are its model file and any fleet that it starts from."""

    _supervised = True
    _is_stochastic = False
    _mutable_attributes: frozenset[str] = frozenset()

    def __init__(self, model: Model, fleet: SharedModel | None = None) -> None:
        self.model, self.fleet = model, fleet

    def __repr__(self) -> str:
        return f"{type(self).__name__}(model {self.model.digest.hex()}, {self.model.method})"

    def clone(
        self, new_params: Mapping[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """One that has learned no row, or with `include_attributes` all that this one has."""
        if include_attributes and not new_params:
            return copy.deepcopy(self)
        return type(self)(**{**self._get_params(), **(new_params or {})})

    def mutate(self, new_attrs: Mapping[str, Any]) -> None:
        if new_attrs:
            raise ValueError(f"{next(iter(new_attrs))!r} is fixed by the model file")

    def _get_params(self) -> dict[str, Any]:
        return {"model": self.model, "fleet": self.fleet}

    def _unit_test_params(self) -> Iterator[dict[str, Any]]:
        yield self._get_params()

    def _unit_test_skips(self) -> set[str]:
        return {
            # It learns from inputs called a, b and c, and a row that names no input is refused.
            "check_learn_one_constant",
            # They need a Series or a frame back, and these methods return arrays.
            "check_predict_many_matches_predict_one",
            "check_predict_proba_many_matches_predict_proba_one",
        }

    @property
    def _tags(self) -> set[str]:
        return set()

    @property
    def _multiclass(self) -> bool:
        return len(self.model.schema.classes) > 2

    @property
    def _raw_memory_usage(self) -> int:
        return len(pickle.dumps(self))
