"""Attributions as users see them: one for each row that they gave, by input name."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

from kernelmesh.arrays import Integers
from kernelmesh.member.attribution import Attribution
from kernelmesh.predictions import Predictions, Value
from kernelmesh.schema.encoding import Rejection


@dataclass(frozen=True, slots=True)
class Explanation:
    """`baseline`, `effects` and `local` add up to the prediction, or to its class's probability."""

    prediction: Value | None  # None if the row was rejected
    probability: float | None = None  # for classes
    baseline: float | None = None  # what typical rows get
    effects: dict[str, float] = field(default_factory=dict)  # by input
    local: float | None = None  # what this node adds to the shared model; 0 for classes
    warnings: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, object]:
        """The form that HTTP sends as JSON."""
        parts = {key: value for key, value in asdict(self).items() if value is not None}
        return {"prediction": self.prediction, **parts, "warnings": list(self.warnings)}


@dataclass(frozen=True, repr=False)
class Explanations:
    attribution: Attribution  # for the accepted rows only
    rows: Integers  # where each of those stood
    rejections: list[Rejection]
    names: Sequence[str]
    classes: Sequence[Value]

    def __len__(self) -> int:
        return len(self.rows) + len(self.rejections)

    def __iter__(self) -> Iterator[Explanation]:
        estimate, _, baselines, effects = self.attribution
        departures = estimate.values - estimate.shared_values
        accepted = zip(baselines.tolist(), effects.tolist(), departures.tolist(), strict=True)
        for prediction in Predictions(estimate, self.rows, self.rejections, self.classes):
            if prediction.value is None:
                yield Explanation(None)
                continue
            baseline, moves, local = next(accepted)
            yield Explanation(
                prediction.value,
                baseline + sum(moves) if self.classes else None,
                baseline,
                dict(zip(self.names, moves, strict=True)),
                0.0 if self.classes else local,
                prediction.warnings,
            )

    def __repr__(self) -> str:
        return f"<Explanations for {len(self)} rows, {len(self.rejections)} rejected>"

    @property
    def importance(self) -> dict[str, float]:
        """Each input's mean absolute effect on these rows, largest first."""
        return ranked(self.names, self.attribution)


def ranked(names: Sequence[str], attribution: Attribution) -> dict[str, float]:
    pairs = zip(names, attribution.importance().tolist(), strict=True)
    return dict(sorted(pairs, key=lambda pair: -pair[1]))
