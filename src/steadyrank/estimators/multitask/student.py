"""Intervals and p-values for estimates that have Student's distribution."""

import numpy as np
from scipy.special import stdtr, stdtrit

from steadyrank.core.types import Array

# SciPy's studentised range takes longer and loses accuracy beyond this, where it is normal's.
_MAX_RANGE_DOF = 1000


def build_test_columns(
    estimates: Array,
    errors: Array,
    dof: Array,
    separation: Array,
    attenuation: float,
    level: float,
    mean_count: int = 2,
) -> dict[str, Array]:
    """Return `estimate`, `std_error`, `lower`, `upper` and `p_value`.

    A limit is infinite where a row of `separation` points its way. A limit is moved away from 0 by
    the factor `attenuation`. The estimates are differences among `mean_count` means, for which more
    than two get Tukey's adjustment.
    """
    scores = np.divide(np.abs(estimates), errors, np.full(len(errors), np.nan), where=errors > 0)
    quantiles, p_values = stdtrit(dof, (1 + level) / 2), 2 * stdtr(dof, -scores)
    if mean_count > 2:
        quantiles, p_values = _adjust_for_range(scores, dof, p_values, level, mean_count)
    lower, upper = estimates - quantiles * errors, estimates + quantiles * errors
    lower = np.where((separation < 0).any(axis=0), -np.inf, np.minimum(lower, attenuation * lower))
    upper = np.where((separation > 0).any(axis=0), np.inf, np.maximum(upper, attenuation * upper))
    columns = estimates, errors, lower, upper, p_values
    return dict(zip(("estimate", "std_error", "lower", "upper", "p_value"), columns, strict=True))


def _adjust_for_range(
    scores: Array, dof: Array, p_values: Array, level: float, count: int
) -> tuple[Array, Array]:
    """Return the quantiles and the p-values of the studentised range, on the scale of Student's."""
    from scipy.stats import studentized_range  # slow to import

    known = np.isfinite(scores)
    own, (quantiles, adjusted) = dof[known].clip(1, _MAX_RANGE_DOF), np.full((2, len(dof)), np.nan)
    # A quantile is slow, and its ratio to Student's is smooth in 1/dof.
    nodes = (
        np.unique(np.quantile(1 / own, np.linspace(0, 1, 5)).round(6)) if len(own) else np.ones(1)
    )
    ratios = studentized_range.ppf(level, count, 1 / nodes) / stdtrit(1 / nodes, (1 + level) / 2)
    quantiles[known] = (
        np.interp(1 / own, nodes, ratios) * stdtrit(own, (1 + level) / 2) / np.sqrt(2)
    )
    adjusted[known] = studentized_range.sf(np.sqrt(2) * scores[known], count, own)
    # The numerical integral has an absolute error, so tiny values keep to their exact bounds.
    return quantiles, np.clip(adjusted, p_values, p_values * count * (count - 1) / 2)
