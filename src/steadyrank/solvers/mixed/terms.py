"""The terms of the model. Each has one coefficient for each column and label of its grouping.

    common           μ   ~ N(0, φ V)
    task t           b_t ~ N(0, φ (W Wᵀ + τ_t D))
    label l of g     u_l ~ N(0, φ D_g)
    task t in time   f_t ~ the process of `time.process`

φ is the dispersion. V, D and D_g are diagonal, W is the shared subspace, and τ_t is a task's scale.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.mixed.covariances.diagonal import Diagonal
from steadyrank.solvers.mixed.time.process import Process

# Among a further group's columns, a constant 1 that the design matrix does not have.
CONSTANT = -1


def take_group_columns(X: Array, columns: Array) -> Array:
    return np.where(columns == CONSTANT, 1.0, X.take(columns, axis=1))


def embed_contrasts(contrasts: Array, columns: Array) -> Array:
    """Return the map from a term's coefficients to the reported ones, the intercept first."""
    return np.where(columns == CONSTANT, np.eye(len(contrasts), 1), contrasts[:, columns])


class Term(NamedTuple):
    """`columns` index the design matrix. `loadings` has a row for each, and columns for tasks."""

    columns: Array
    diagonal: Diagonal
    loadings: Array

    @classmethod
    def create(cls, columns: Array, diagonal: Diagonal) -> Term:
        """Return a term of rank 0."""
        return cls(columns.astype(np.int64), diagonal, np.zeros((len(columns), 0)))

    def compute_covariance(self, width: int) -> Array:
        """Return Σ over φ, embedded among all `width` columns of the design matrix."""
        covariance = np.zeros((width, width))
        own = self.loadings @ self.loadings.T + np.diag(self.diagonal.expand_variances())
        covariance[np.ix_(self.columns, self.columns)] = own
        return covariance

    def compute_contrast_variances(self, contrasts: Array) -> Array:
        """Return the variance over φ that the term gives each reported coefficient."""
        own = embed_contrasts(contrasts, self.columns)
        return own**2 @ self.diagonal.expand_variances() + np.sum(
            (own @ self.loadings) ** 2, axis=1
        )

    def embed_loadings(self, width: int) -> Array:
        """Return W with a row for each of the `width` columns of the design matrix."""
        loadings = np.zeros((width, self.loadings.shape[1]))
        loadings[self.columns] = self.loadings
        return loadings

    def append_columns(self, columns: Array, diagonal: Diagonal) -> Term:
        """Return the term with further `columns`, which are outside the shared subspace."""
        loadings = np.vstack([self.loadings, np.zeros((len(columns), self.loadings.shape[1]))])
        return Term(
            np.append(self.columns, columns), self.diagonal.concatenate_columns(diagonal), loadings
        )


@dataclass(frozen=True)
class Prior:
    """θ and φ. `terms` holds the common term, the tasks' term, one for each further group,
    and last the tasks' process, which has these `timescales`, if the model has time.
    """

    terms: tuple[Term, ...]
    dispersion: float
    timescales: Array | None = None

    @property
    def common(self) -> Term:
        return self.terms[0]

    @property
    def task(self) -> Term:
        return self.terms[1]

    @property
    def groups(self) -> tuple[Term, ...]:
        return self.terms[2 : None if self.timescales is None else -1]

    @property
    def process(self) -> Process | None:
        if self.timescales is None:
            return None
        return Process(self.terms[-1].diagonal.variances, self.timescales)

    @property
    def width(self) -> int:
        """The number of columns of the design matrix."""
        return len(self.common.columns)

    def scale_variances(self, factor: float) -> Prior:
        """Return the prior with θ multiplied by `factor`, and φ divided by it."""
        terms = (
            Term(
                x.columns,
                x.diagonal._replace(variances=factor * x.diagonal.variances),
                np.sqrt(factor) * x.loadings,
            )
            for x in self.terms
        )
        return replace(self, terms=tuple(terms), dispersion=self.dispersion / factor)

    def replace_term(self, index: int, term: Term) -> Prior:
        return replace(self, terms=(*self.terms[:index], term, *self.terms[index + 1 :]))
