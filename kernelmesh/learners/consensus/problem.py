"""What a consensus fleet agrees on: its settings, features, basis and loss."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from kernelmesh.arrays import ArrayGroup, Arrays, Floats, Singles
from kernelmesh.draws import Draws, NumpyDraws
from kernelmesh.learners.consensus.loss import Loss, fit_target, loss_for
from kernelmesh.learners.consensus.settings import ConsensusSettings
from kernelmesh.learners.consensus.tryout import Tryout, wants_relevance
from kernelmesh.learners.settings import settings_of
from kernelmesh.model.basis import fit_basis
from kernelmesh.model.features import Features, Hints, fit_features
from kernelmesh.model.file import Model
from kernelmesh.model.quantiles import TARGET_RANGE
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema

# The correction refits this many of the strongest coordinates.
_CORRECTED = 24
_FEWEST_FOR_TREND = 100  # rows of the sample


@dataclass(frozen=True)
class ProblemArrays(ArrayGroup):
    basis: Singles  # (features, coordinates), strongest first
    prior: Floats  # (coordinates,) precisions
    target: Floats  # the centre of each output or of all, and then the scale
    straighten: Singles | None = None  # (1 + plain terms, coordinates): see `_straighten`
    relevance: Floats | None = None  # (inputs,) as found in the sample


def prepare(
    schema: Schema, sample: Batch, settings: ConsensusSettings, hints: Hints | None = None
) -> Arrays:
    """The labels give a centre, a scale, and which inputs matter. No weight is kept from them."""
    relevance = (
        _find_relevance(schema, sample, settings) if settings.kernels and not hints else None
    )
    rng = Draws(settings.seed + hints.seed) if hints else NumpyDraws(settings.seed)
    arrays = fit_features(schema, sample.inputs, rng, settings.kernels, hints, relevance)
    features = Features(schema, arrays)
    basis, prior = fit_basis(features, sample.inputs, rng, hints)
    target = fit_target(len(schema.classes), sample.labels[~np.isnan(sample.labels)])
    if hints and not schema.classes:
        target[-1] *= 1 + hints.target_wander
    rows = hints.rows if hints else len(sample)
    has_line = features.plain.stop > features.plain.start and rows >= _FEWEST_FOR_TREND
    has_trend = has_line and not schema.classes
    straighten = _straighten(features, basis, sample.inputs) if has_trend else None
    return arrays | ProblemArrays(basis, prior, target, straighten, relevance).to_arrays()


def _find_relevance(schema: Schema, sample: Batch, settings: ConsensusSettings) -> Floats | None:
    """None if the usual kernels will do, or the labels tell nothing."""
    labelled = sample[np.flatnonzero(~np.isnan(sample.labels))]
    if not wants_relevance(schema, len(labelled)):
        return None

    def features_with(relevance: Floats | None) -> Features:
        rng = NumpyDraws(settings.seed)
        return Features(schema, fit_features(schema, sample.inputs, rng, relevance=relevance))

    tryout = Tryout(schema, labelled)
    # The first fit's kernels are spread over every input, so a second sees more clearly.
    features = features_with(tryout.relevance(features_with(None)))
    has_signal = tryout.held_out_errors(features).mean() < tryout.targets.var(axis=0).sum()
    return tryout.relevance(features) if has_signal else None


def _straighten(features: Features, basis: Singles, inputs: Floats) -> Singles:
    """The least-squares fit of 1 and the plain terms to each coordinate, over the sample."""
    raw = features.raw(inputs)
    straight = raw[:, : features.plain.stop].astype(float)
    ridge = np.diag(features.amplitudes[: features.plain.stop].astype(float) ** -2)
    fit = np.linalg.solve(straight.T @ straight + ridge, straight.T @ (raw @ basis))
    return fit.astype(np.float32)


class Problem:
    """A model is a (coordinates, outputs) vector, and a row's scores are `raw @ basis @ vector`."""

    def __init__(self, model: Model) -> None:
        fitted = ProblemArrays.from_arrays(model.arrays)
        self.schema = model.schema
        lowest, highest = model.arrays[TARGET_RANGE].tolist()
        self.sample_piles_at_zero = lowest == 0 < highest
        self.settings = settings_of(model, ConsensusSettings)
        self.features = Features(model.schema, model.arrays)
        self.basis, self.prior = fitted.basis, fitted.prior
        self.loss: Loss = loss_for(len(model.schema.classes), fitted.target)
        self.shape = len(self.prior), self.loss.outputs
        # How many regressors the correction has.
        self.corrected = 1 + self.loss.outputs + min(_CORRECTED, len(self.prior))
        self._straighten = fitted.straighten

    @staticmethod
    def of(model: Model) -> "Problem":
        """One for all who use the model, since it is large and never changes."""
        if model not in _PROBLEMS:
            _PROBLEMS[model] = Problem(model)
        return _PROBLEMS[model]

    def weights(self, vector: Floats) -> Floats:
        """Fold the basis into a vector, or into its first coordinates, to score raw features."""
        return (self.basis[:, : len(vector)] @ vector.astype(np.float32)).astype(float)

    def whiten(self, raw: Singles) -> Floats:
        return (raw @ self.basis).astype(float)

    def trend(self, vector: Floats) -> Floats | None:
        """The weights on raw features of the straight-line fit to a model, over the sample.

        Far from the labels, the model's own linear terms are a poor guide: the kernels had been
        making up for them.
        """
        if self._straighten is None:
            return None
        weights = np.zeros((self.features.size, vector.shape[1]))
        weights[: len(self._straighten)] = self._straighten.dot(vector)
        return weights


_PROBLEMS = WeakKeyDictionary[Model, Problem]()
