"""The tuning rules of Sasai and Fujisawa's Theorems 2.1 to 2.4, in steadyrank's units.

The rules need what a user seldom knows: the noise level, the number of outliers, and the sparsity
or rank. The theorems leave their numerical constants open, so each is an argument. δ is the
smallest that a theorem allows. In the paper's symbols δ = λ_o √n and α = λ_*; for completion
α = λ_* / √(d1 d2).
"""

from math import inf, log, sqrt
from typing import NamedTuple


class Tuning(NamedTuple):
    """Huber's threshold and the penalty, for the estimators' `delta` and `alpha`."""

    delta: float
    alpha: float


def trace_tuning(
    n: int,
    shape: tuple[int, int],
    rank: int,
    outliers: int,
    noise: float,
    *,
    constant: float = 1.0,
    delta_constant: float = 72.0,
    subgaussian: float = 1.0,
    feature_scale: float = 1.0,
    condition: float = 1.0,
    failure: float = 0.05,
) -> Tuning:
    """Theorem 2.1, for matrix compressed sensing.

        δ = 72 L⁴ σ
        α = c δ L (ρ √((d1 + d2)/n) + ((1 + √log(1/ε))/√n + (o/n) √log(n/o)) / (c_κ √r))

    Parameters
    ----------
    n
        The number of samples.
    shape
        (d1, d2).
    rank
        r, the rank of the true matrix.
    outliers
        o, the number of outlier responses.
    noise
        σ, a bound on the noise's mean absolute value.
    constant
        c, which the theorem leaves open.
    delta_constant
        The theorem's 72, which is far larger than practice needs.
    subgaussian
        L, the covariates' sub-Gaussian constant.
    feature_scale
        ρ, the largest standard deviation of an entry of X.
    condition
        c_κ = (c₀ + 1)/κ, from the restricted eigenvalue condition.
    failure
        ε; the error bound holds with probability 1 − 3ε, for ε below 1/7.
    """
    _check_arguments(n, outliers, failure, 1 / 7, rank=rank, d1=shape[0], d2=shape[1], noise=noise)
    _check_positive(constant=constant, delta_constant=delta_constant, condition=condition)
    rate = feature_scale * sqrt(sum(shape) / n)
    rate += _compute_excess(n, outliers, failure) / (condition * sqrt(rank))
    delta = delta_constant * subgaussian**4 * noise
    return Tuning(delta, constant * delta * subgaussian * rate)


def lasso_tuning(
    n: int,
    features: int,
    sparsity: int,
    outliers: int,
    noise: float,
    *,
    constant: float = 1.0,
    delta_constant: float = 72.0,
    subgaussian: float = 1.0,
    feature_scale: float = 1.0,
    condition: float = 1.0,
    failure: float = 0.05,
) -> Tuning:
    """Theorem 2.2, for the lasso with d `features`, of which s (`sparsity`) matter.

        δ = 72 L⁴ σ
        α = c δ L (ρ √(log(d/s)/n) + ((1 + √log(1/ε))/√n + (o/n) √log(n/o)) / (c_κ √s))

    The other arguments are those of `trace_tuning`.
    """
    _check_arguments(n, outliers, failure, 1 / 7, sparsity=sparsity, noise=noise)
    _check_positive(constant=constant, delta_constant=delta_constant, condition=condition)
    if sparsity > features:
        raise ValueError(f"sparsity is {sparsity}, but there are only {features} features.")
    rate = feature_scale * sqrt(log(features / sparsity) / n)
    rate += _compute_excess(n, outliers, failure) / (condition * sqrt(sparsity))
    delta = delta_constant * subgaussian**4 * noise
    return Tuning(delta, constant * delta * subgaussian * rate)


def completion_tuning(
    n: int,
    shape: tuple[int, int],
    rank: int,
    outliers: int,
    noise: float,
    *,
    moment: float = 2.0,
    moment_bound: float | None = None,
    constant: float = 1.0,
    failure: float = 0.05,
) -> Tuning:
    """Theorem 2.3, for completion with heavy-tailed noise. With d = √(d1 d2), ℓ = log(d/ε):

        δ = 2 σ_k min((n/o)^(1/(k+1)), (n / (r d log d))^(1/k))
        α = c (σ √(r d ℓ/n) + δ √r d ℓ/n + √(δ o/n)) / (d √r)

    The last term is not in the units of y, so rescale y to noise of about 1 first.

    Parameters
    ----------
    n
        The number of observations.
    shape
        (d1, d2).
    rank
        r, the rank of the true matrix.
    outliers
        o, the number of corrupted observations.
    noise
        σ, the noise's standard deviation.
    moment
        k, at least 2: the noise has a finite k-th absolute moment.
    moment_bound
        σ_k, the k-th root of that moment; `noise` by default.
    constant
        c, which the theorem leaves open.
    failure
        ε; the error bound holds with probability 1 − 2ε.
    """
    if not moment >= 2:
        raise ValueError(f"moment must be at least 2, not {moment!r}.")
    clean, sampled = _compute_completion_ratios(n, shape, rank, outliers, noise, failure)
    bound = noise if moment_bound is None else moment_bound
    _check_positive(moment_bound=bound, constant=constant)
    delta = 2 * bound * min(clean ** (1 / (moment + 1)), sampled ** (1 / moment))
    return Tuning(
        delta, constant * _compute_completion_alpha(n, shape, rank, outliers, noise, failure, delta)
    )


def subweibull_completion_tuning(
    n: int,
    shape: tuple[int, int],
    rank: int,
    outliers: int,
    noise: float,
    *,
    order: float = 2.0,
    tail_norm: float | None = None,
    constant: float = 1.0,
    failure: float = 0.05,
) -> Tuning:
    """Theorem 2.4, for completion with sub-Weibull noise of `order` k ≤ 2.

        δ = 2 σ_ψ min(log(n/o), log(n / (r d log d)))^(1/k)

    σ_ψ is `tail_norm`, the noise's ψ_k norm; `noise` by default. Order 2 is sub-Gaussian, and 1
    sub-exponential. α and the other arguments are those of `completion_tuning`.
    """
    if not 0 < order <= 2:
        raise ValueError(f"order must be above 0 and at most 2, not {order!r}.")
    least = min(_compute_completion_ratios(n, shape, rank, outliers, noise, failure))
    if least <= 1:
        raise ValueError(f"The rule needs more than rank · d · log d observations, not {n}.")
    norm = noise if tail_norm is None else tail_norm
    _check_positive(tail_norm=norm, constant=constant)
    delta = 2 * norm * log(least) ** (1 / order)
    return Tuning(
        delta, constant * _compute_completion_alpha(n, shape, rank, outliers, noise, failure, delta)
    )


def _compute_excess(n: int, outliers: int, failure: float) -> float:
    corruption = outliers / n * sqrt(log(n / outliers)) if outliers else 0.0
    return (1 + sqrt(log(1 / failure))) / sqrt(n) + corruption


def _compute_completion_ratios(
    n: int, shape: tuple[int, int], rank: int, outliers: int, noise: float, failure: float
) -> tuple[float, float]:
    """n/o, and n / (r d log d)."""
    _check_arguments(n, outliers, failure, 1 / 2, rank=rank, d1=shape[0], d2=shape[1], noise=noise)
    side = sqrt(shape[0] * shape[1])
    if side <= 1:
        raise ValueError(f"shape must have more than one cell, not {shape}.")
    return n / outliers if outliers else inf, n / (rank * side * log(side))


def _compute_completion_alpha(
    n: int,
    shape: tuple[int, int],
    rank: int,
    outliers: int,
    noise: float,
    failure: float,
    delta: float,
) -> float:
    side = sqrt(shape[0] * shape[1])
    load = side * log(side / failure) / n
    rate = noise * sqrt(rank * load) + delta * sqrt(rank) * load + sqrt(delta * outliers / n)
    return rate / (side * sqrt(rank))


def _check_arguments(
    n: int, outliers: int, failure: float, limit: float, **positive: float
) -> None:
    _check_positive(n=n, **positive)
    if not 0 <= outliers < n:
        raise ValueError(f"outliers must be a count from 0 to below n = {n}, not {outliers!r}.")
    if not 0 < failure < limit:
        raise ValueError(f"failure must be between 0 and {limit:.3g}, not {failure!r}.")


def _check_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < inf:
            raise ValueError(f"{name} must be a number above 0, not {value!r}.")
