"""What both estimators are given, and what they give back."""

from dataclasses import dataclass, replace

import numpy as np

from steadyrank.core.iterate import Convergence
from steadyrank.core.types import Array
from steadyrank.solvers.completion.entries import Entries
from steadyrank.solvers.completion.model import LowRankModel, Margin
from steadyrank.solvers.completion.variational.feature_prior import FeaturePrior
from steadyrank.solvers.completion.variational.refit import State
from steadyrank.solvers.validation import ValidationCurve


@dataclass(frozen=True)
class Settings:
    """The estimator's settings in the user's units. None is a choice left to the solver.

    `bend` allows a root or a log scale.
    """

    alpha: float | None = None
    delta: float | None = None
    rank: int | None = None
    max_abs: float = np.inf
    debias: bool = True
    biases: bool = True
    tol: float | None = None
    max_sweeps: int = 5000
    seed: int = 0
    bounds: tuple[float, float] | None = (-np.inf, np.inf)
    bend: bool = True


@dataclass(frozen=True)
class Result:
    """A model and what was learned on the way, in the user's units.

    `rank_capped` says that the search for the rank ended at its limit.
    """

    model: LowRankModel
    alpha: float
    delta: float
    scale: float
    spectrum: Array
    gap: float
    convergence: Convergence
    validation: ValidationCurve | None
    rank_capped: bool = False


def as_model(entries: Entries, settings: Settings, state: State) -> LowRankModel:
    """Return the fitted matrix, in the user's units."""
    rows, columns = (
        Margin.from_side(state.sides[s], s, entries.counts[s], settings.biases) for s in (0, 1)
    )
    rows, columns = map(
        _add_feature_prior,
        (rows, columns),
        entries.features,
        state.priors,
        entries.counts,
        strict=True,
    )
    link, index = entries.link, (entries.center, entries.unit)
    if state.scored is not None:
        values, fitted = (index[0] + index[1] * x for x in state.scored[:2])
        link = link.calibrate_terms(values, fitted, state.scored.inliers)
    return LowRankModel(
        rows, columns, state.rank, *index, link, state.detector, entries.mean_weight
    )


def _add_feature_prior(
    margin: Margin, features: Array | None, prior: FeaturePrior | None, counts: Array
) -> Margin:
    if features is None or prior is None:
        return margin
    means = features @ prior.coefficients
    offset = counts @ (margin.factors[:-1] - means) / counts.sum()
    # Of an unseen line not even the features are known.
    margin.variances[-1] += np.mean(means**2, axis=0)
    return replace(margin, coefficients=prior.coefficients, offset=offset)


def compute_spectrum(entries: Entries, values: Array, beyond: Array) -> Array:
    """The singular values, then those that further components would have, to a first estimate."""
    further = np.minimum(beyond / entries.density, values.min(initial=np.inf))
    return np.append(values, further)[: min(entries.shape)] * entries.unit
