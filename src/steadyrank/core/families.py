"""How a response depends on the linear predictor η = xᵀβ: GLM families and non-linear links."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit

from steadyrank.core.types import Array

Function = Callable[[Array], Array]


@dataclass(frozen=True)
class Family(ABC):
    """A loss for each row. `mean` maps η to the expected response."""

    name: str
    mean: Function

    # The loss divided by the dispersion is minus the log-likelihood.
    dispersion_range: ClassVar[tuple[float, float]] = (0.0, np.inf)

    @abstractmethod
    def compute_loss(self, eta: Array, y: Array) -> Array:
        """Return each row's term of the objective."""

    @abstractmethod
    def compute_slope(self, eta: Array, y: Array) -> Array:
        """Return the derivative of the loss with respect to η."""

    @abstractmethod
    def compute_curvature(self, eta: Array) -> Array:
        """Return the expected second derivative of the loss."""

    def compute_start(self, y: Array) -> Array:
        """Return an η for each row at which to make the first quadratic model of the loss."""
        return np.zeros_like(y)


@dataclass(frozen=True)
class GLM(Family):
    """A family with the loss ψ(η) − yη: `cumulant` is ψ, `mean` is ψ′ and `variance` is ψ″."""

    cumulant: Function
    variance: Function

    def compute_loss(self, eta: Array, y: Array) -> Array:
        return self.cumulant(eta) - y * eta

    def compute_slope(self, eta: Array, y: Array) -> Array:
        return self.mean(eta) - y

    def compute_curvature(self, eta: Array) -> Array:
        return self.variance(eta)


@dataclass(frozen=True)
class Link(Family):
    """Non-linear regression, with the loss (y − g(η))²: `mean` is a monotone g, `derivative` g′."""

    derivative: Function

    def compute_loss(self, eta: Array, y: Array) -> Array:
        return (y - self.mean(eta)) ** 2

    def compute_slope(self, eta: Array, y: Array) -> Array:
        return 2 * (self.mean(eta) - y) * self.derivative(eta)

    def compute_curvature(self, eta: Array) -> Array:
        return 2 * self.derivative(eta) ** 2


class _Binomial(GLM):
    dispersion_range = (1.0, 1.0)


class _Poisson(GLM):
    dispersion_range = (1.0, np.inf)

    def compute_start(self, y: Array) -> Array:
        return np.log(y + 0.5)


def _compute_exp(eta: Array) -> Array:
    return np.exp(np.minimum(eta, 300.0))


def _compute_sigmoid(eta: Array) -> Array:
    """SciPy's own function would be pickled under the name of whichever module imported it."""
    return expit(eta)


def _compute_softplus(eta: Array) -> Array:
    return np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))


def _compute_logistic_density(eta: Array) -> Array:
    tail = np.exp(-np.abs(eta))
    return tail / (1 + tail) ** 2


def _compute_tanh_derivative(eta: Array) -> Array:
    return 4 * _compute_logistic_density(2 * eta)


GAUSSIAN = Link("gaussian", np.positive, np.ones_like)
BINOMIAL = _Binomial("binomial", _compute_sigmoid, _compute_softplus, _compute_logistic_density)
POISSON = _Poisson("poisson", _compute_exp, _compute_exp, _compute_exp)
# A Gaussian family under the log link, whose responses are in any unit.
QUASI_POISSON = _Poisson("quasi-poisson", _compute_exp, _compute_exp, _compute_exp)
EXP = Link("exp", _compute_exp, _compute_exp)
SIGMOID = Link("sigmoid", _compute_sigmoid, _compute_logistic_density)
SOFTPLUS = Link("softplus", _compute_softplus, _compute_sigmoid)
TANH = Link("tanh", np.tanh, _compute_tanh_derivative)

BUILT_IN: dict[str, Family] = {
    family.name: family for family in (GAUSSIAN, BINOMIAL, POISSON, EXP, SIGMOID, SOFTPLUS, TANH)
}
