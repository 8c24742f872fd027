"""The completer's use of the shared noise model, and the inlier weights inside kernels.

An entry's `spread` is the root of its expected variance over the usual one. That variance is its
row's and column's noise level plus the uncertainty of its fitted value. The inlier weights take the
spread to be at least 1, since an error of the usual size counts as an inlier anywhere.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from steadyrank.core.jit import inner
from steadyrank.core.noise.contamination import compute_student_density, fit_densities
from steadyrank.core.noise.kernels import (
    SAMPLED,
    Lookup,
    locate_step,
    single,
    tabulate_noise,
    weight_run,
)
from steadyrank.core.noise.mixtures import NODES, STEP
from steadyrank.core.noise.model import NoiseModel, fit_noise
from steadyrank.core.noise.tails import Tails, fit_tails, look_up
from steadyrank.core.types import Array

# The rows of a kernel's table of inlier weights.
Z, INLIER, WEIGHT, _SPREAD = range(4)
# Cauchy's weights, about those of Student's t with five degrees of freedom. Under normal noise
# they have a mean of 1.
_CAUCHY = 1.19 / (1 + (NODES / 2) ** 2)


class ScoredEntries(NamedTuple):
    """Entries with their left-out fits, the variances expected round those, and their weights."""

    values: Array
    fitted: Array
    variances: Array
    inliers: Array


class Rule(NamedTuple):
    """A `OutlierDetector` as kernels take it."""

    lookup: Lookup
    usual_variance: float
    harmless: float
    radius: float
    outlier_share: float
    densities: Array


@dataclass(frozen=True)
class OutlierDetector:
    """A residual up to `harmless` is always an inlier, so infinity gives least squares.

    A value beyond ±`radius` is contested: it counts only if the fit comes at least halfway to it.
    With `use_cauchy`, the detector gives Cauchy's weights to the inliers.
    """

    noise: NoiseModel
    usual_variance: float
    harmless: float
    radius: float = np.inf
    use_cauchy: bool = False
    densities: Array = field(default_factory=lambda: np.zeros((2, len(NODES))))

    def refit_noise_model(self, scored: ScoredEntries) -> OutlierDetector:
        """Return a copy with `noise` refitted to these entries."""
        values, fitted, ties = scored.values, scored.fitted, self.noise.ties
        usual = float(np.median(scored.variances))
        spread = np.sqrt(scored.variances / usual)
        # Outliers can be all that there is at one end of the fit, and must not set its trend.
        noise = fit_noise(values, fitted, ties, scored.inliers + 1e-3, spread)
        z = noise.standardize_values(values, fitted, spread)
        tails = fit_tails(z, ties.discount_atoms(values, np.ones(len(values))))
        outliers = (1 - look_up(tails, z)[0]) * ~ties.mark_tied(values)
        return replace(
            self,
            noise=replace(noise, tails=tails),
            usual_variance=usual,
            densities=fit_densities(values, outliers),
        )

    def needs_cauchy_weights(self, scored: ScoredEntries) -> bool:
        """Whether Cauchy's weights would estimate a mean of these residuals more precisely."""
        # Tied values keep their full weight, so where they are most, the fit would sink to them.
        if self.noise.ties.mark_tied(scored.values).mean() > 0.5:
            return False
        spread = np.sqrt(scored.variances / self.usual_variance)
        z = self.noise.standardize_values(scored.values, scored.fitted, spread)
        weight = np.interp(z, NODES, _CAUCHY)
        terms = z * z, (weight * z) ** 2, weight * (2 * weight / _CAUCHY.max() - 1)
        plain, scores, slope = np.array(terms) @ scored.inliers / (scored.inliers.sum() or 1)
        return bool(scores < plain * slope**2)

    @property
    def rule(self) -> Rule:
        inlier = self.noise.tails.inlier
        tails = Tails(inlier, inlier * _CAUCHY if self.use_cauchy else inlier)
        with np.errstate(over="ignore"):
            numbers = single(self.usual_variance), single(self.harmless), single(self.radius)
            share = self.densities[0] @ (STEP * np.hypot(1, NODES))
            table = np.column_stack([np.interp(SAMPLED, NODES, x) for x in self.densities])
            table = table[: len(table) * bool(table.any())].astype(single)
            return Rule(
                tabulate_noise(replace(self.noise, tails=tails)), *numbers, single(share), table
            )


@inner
def get_density(rule: Rule, value: float, inliers: int) -> float:
    """Return the density at `value` of the outliers (0) or of the inliers (1)."""
    return rule.densities[np.uint32(locate_step(value) + single(0.5)), inliers]


@inner
def weight_entries(
    rule: Rule, count: int, values: Array, residuals: Array, variances: Array, out: Array
) -> None:
    """Write the inlier weights of `count` entries to `out`, whose four rows start as ones."""
    if rule.harmless == np.inf:
        return
    for e in range(count):
        out[_SPREAD, e] = np.sqrt(max(variances[e] / rule.usual_variance, single(1)))
    weight_run(rule.lookup, count, values, residuals, out[_SPREAD], out)
    for e in range(count if len(rule.densities) else 0):
        # Where most of the variance is the fit's own, the inliers' density is that of the prior.
        tied = (values[e] == rule.lookup.atoms[0]) | (values[e] == rule.lookup.atoms[1])
        if variances[e] > 2 * rule.usual_variance and not tied:
            density = compute_student_density(out[Z, e], variances[e])
            marginal = min(variances[e], single(1)) * get_density(rule, values[e], 1)
            odds = get_density(rule, values[e], 0) / (max(density, marginal) + single(1e-30))
            inlier = min(single(1.2) / (single(1) + odds) - single(0.1), single(1))
            out[INLIER, e] = min(out[INLIER, e], max(inlier, single(0)))
            out[WEIGHT, e] = min(out[WEIGHT, e], max(inlier, single(0)) if inlier < 1 else np.inf)
    for e in range(count if rule.harmless > 0 else 0):
        if abs(residuals[e]) <= rule.harmless:
            out[INLIER, e] = out[WEIGHT, e] = 1
    for e in range(count if rule.radius < np.inf else 0):
        if abs(values[e]) > rule.radius and residuals[e] / values[e] > 0.5:
            out[Z, e], out[INLIER, e], out[WEIGHT, e] = np.inf, 0, 0


@inner
def widen_line_scale(rule: Rule, count: int, inlier_weights: Array) -> None:
    """Weigh a line that disagrees with the fit almost everywhere on a scale of its own.

    It is more likely larger or noisier than the others than mostly outliers. So is a line with four
    standard deviations more outliers than the rate in all lines explains.
    """
    inliers, width = single(0), single(2)
    for e in range(count):
        inliers += inlier_weights[INLIER, e]
    # The root of a Poisson count has the standard deviation 1/2.
    excess = np.sqrt(count - inliers) - np.sqrt(count * rule.outlier_share) > 2.0
    if count < 2 or (inliers >= 0.4 * count and not excess):
        return
    inliers = single(0)
    while inliers < count / 2 and width < 1e18:
        inliers, width = single(0), single(2) * width
        for e in range(count):
            z = inlier_weights[Z, e] / width
            inlier_weights[INLIER, e] = inlier_weights[WEIGHT, e] = single(1) / (single(1) + z * z)
            inliers += inlier_weights[INLIER, e]
