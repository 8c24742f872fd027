"""Each side of the standardised residuals z, as an inlier tail plus a bump of outliers.

    inlier   h(z) ∝ (1 + (z/s)ᵏ/ν)^(−(ν + 1)/k)     Student's if k = 2, generalised Pareto if k = 1
    outlier  scattered widely, or in a cluster

A bump is allowed only if a valley parts it from the inlier tail in the density of log z. There is
no such valley within a lognormal, gamma, Pareto or Student tail. Outliers that are scattered on
one side may be mirrored on the other, where a long tail hides the valley. The posterior is a sum
over a grid of these mixtures, on a histogram of z.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.jit import formula, kernel
from steadyrank.core.noise.mixtures import (
    CORE,
    NODES,
    SIDE_NODES,
    STEP,
    STRIDE,
    Grid,
    build_mixture_grid,
)
from steadyrank.core.types import Array

# No family fits real noise exactly, so more rows than this do not make its shape more certain.
_MAX_ROWS = 1000
# An outlier value harms the slopes this many times as much as an inlier one helps them.
_CAUTION = 5.0
# The two sides have one shape unless the odds against that are higher than this.
_SYMMETRY = 3.0
# Fading out mixtures of less probability saves their work, and keeps the result continuous.
_FADING = 5e-5
_NEGLIGIBLE = 0.01  # of a weight


class Tails(NamedTuple):
    """At each of `NODES`: the probability of being an inlier, and the weight in least squares."""

    inlier: Array
    weight: Array


@formula
def locate_node(z: float) -> tuple[int, float]:
    """Return the node below z, and z's share of the way to the next."""
    position = np.log(abs(z) + np.sqrt(z * z + 1)) / STEP
    position = position if position < SIDE_NODES - 1 else SIDE_NODES - 1
    position = SIDE_NODES - 1 + (position if z > 0 else -position)
    node = min(int(position), 2 * SIDE_NODES - 3)
    return node, position - node


@kernel
def look_up(tails: Tails, z: Array) -> tuple[Array, Array]:
    """Return both tables at each z."""
    inlier, weight = np.empty(len(z)), np.empty(len(z))
    for i in range(len(z)):
        node, share = locate_node(z[i])
        inlier[i] = tails.inlier[node] + share * (tails.inlier[node + 1] - tails.inlier[node])
        weight[i] = tails.weight[node] + share * (tails.weight[node + 1] - tails.weight[node])
    return inlier, weight


def fit_tails(z: Array, weights: Array) -> Tails:
    """Fit to residuals that each count as `weights` rows."""
    return Tails(*_fit_histogram(z, weights, build_mixture_grid()))


@kernel
def _fit_histogram(z: Array, weights: Array, grid: Grid) -> tuple[Array, Array]:
    counts = _build_histogram(z, weights)
    posterior, shapes = _compute_posterior(_compute_likelihood(counts, grid), grid)
    # A heavy tail that both sides share can lose weight without moving the mean.
    efficient, shared = np.zeros(SIDE_NODES), 0.0
    for s in range(shapes.shape[1]):
        same = shapes[0, s] * shapes[1, s] / grid.shape_prior[s]
        shared += same
        for k in range(SIDE_NODES):
            efficient[k] += same * grid.efficient[s, k]
    inlier, weight, rows, total = np.zeros(len(NODES)), np.zeros(len(NODES)), 1e-300, 0.0
    for side in range(2):
        inliers, steady = 1.0, 1.0
        for k in range(SIDE_NODES - 1):
            if k >= CORE:
                # So can scatter that both sides show alike, valley or not.
                found, lax = posterior[0, side, k], posterior[1, side, k]
                inliers = min(inliers, found)
                steady = min(steady, lax * lax, found / (found + _CAUTION * (1 - found)))
            # Near-certain values count fully, or not at all.
            at = SIDE_NODES - 1 + (2 * side - 1) * k
            inlier[at] = min(max(1.2 * inliers - 0.1, 0.0), 1.0)
            weight[at] = min(max(1.2 * steady - 0.1, 0.0), 1.0)
            rows += counts[side, k] * weight[at]
            total += counts[side, k] * weight[at] * efficient[k]
    for at in range(len(NODES) if shared > 1 / _SYMMETRY and total > 0 else 0):
        change = efficient[abs(at - SIDE_NODES + 1)] * rows / total - 1
        # Weights that stay exactly 1 let a solver keep its sums.
        weight[at] *= 1 + np.sign(change) * max(abs(change) - _NEGLIGIBLE, 0.0)
    return inlier, weight


@formula
def _build_histogram(z: Array, weights: Array) -> Array:
    """The rows at each node, below zero and above. Each is shared between its two nearest."""
    sums = np.zeros(len(NODES))
    for i in range(len(z)):
        node, share = locate_node(z[i])
        sums[node] += (1 - share) * weights[i]
        sums[node + 1] += share * weights[i]
    counts, factor = np.empty((2, SIDE_NODES)), min(1, _MAX_ROWS / sums.sum())
    sums[SIDE_NODES - 1] /= 2
    for k in range(SIDE_NODES):
        counts[0, k], counts[1, k] = (
            factor * sums[SIDE_NODES - 1 - k],
            factor * sums[SIDE_NODES - 1 + k],
        )
    return counts


@formula
def _compute_likelihood(counts: Array, grid: Grid) -> Array:
    """Return, for each side, each mixture's likelihood times its shape's prior."""
    bumps, shapes = grid.parted.shape
    used, result, best = SIDE_NODES, np.zeros((2, bumps, shapes)), np.full((2, shapes), -np.inf)
    while used > CORE and counts[0, used - 1] + counts[1, used - 1] == 0:
        used -= 1
    merged = np.zeros((2, grid.log_mixture.shape[1]))
    for k in range(used):
        for side in range(2):
            merged[side, max(k - CORE + 1, 0)] += counts[side, k]
    for b in range(bumps):
        logs, lower, upper = grid.log_mixture[b], result[0, b], result[1, b]
        for k in range(0, used - CORE + 1, STRIDE):
            l0, l1, l2, l3 = merged[0, k], merged[0, k + 1], merged[0, k + 2], merged[0, k + 3]
            u0, u1, u2, u3 = merged[1, k], merged[1, k + 1], merged[1, k + 2], merged[1, k + 3]
            x0, x1, x2, x3 = logs[k], logs[k + 1], logs[k + 2], logs[k + 3]
            for s in range(shapes if l0 + l1 + l2 + l3 + u0 + u1 + u2 + u3 else 0):
                lower[s] += l0 * x0[s] + l1 * x1[s] + l2 * x2[s] + l3 * x3[s]
                upper[s] += u0 * x0[s] + u1 * x1[s] + u2 * x2[s] + u3 * x3[s]
        for side in range(2):
            for s in range(shapes):
                value = result[side, b, s] if grid.parted[b, s] else -np.inf
                best[side, s] = value if value > best[side, s] else best[side, s]
    for side in range(2):
        top = best[side].max()
        for b in range(bumps):
            for s in range(shapes):
                result[side, b, s] = grid.shape_prior[s] * _compute_exp(result[side, b, s] - top)
    return result


@formula
def _compute_exp(x: float) -> float:
    """exp(x) between −30 and 200, and 0 below. Unlike the library's, it vectorises."""
    y = (-30.0 if x < -30 else 200.0 if x > 200 else x) / 256
    y = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y / 120))))
    for _ in range(8):
        y *= y
    return y if x > -30 else 0.0


@formula
def _compute_posterior(likelihood: Array, grid: Grid) -> tuple[Array, Array]:
    """Each side's inlier probability at each node, under two rules: a mirrored bump needs a valley
    on one side, or on neither. And by the second rule, each side's probability of each shape.
    """
    bumps, shapes = grid.parted.shape
    parted, either = np.zeros((2, bumps)), np.zeros((2, bumps))
    for side in range(2):
        for b in range(bumps):
            with_valley, in_all = 0.0, 0.0
            for s in range(shapes):
                in_all += likelihood[side, b, s]
                with_valley += likelihood[side, b, s] if grid.parted[b, s] else 0.0
            parted[side, b], either[side, b] = with_valley, in_all
    inlier, probabilities, odds = (
        np.zeros((2, 2, SIDE_NODES)),
        np.zeros((2, shapes)),
        np.empty((bumps, 3)),
    )
    for side in range(2):
        other, alone, strict_total, lax_total = 1 - side, 0.0, 0.0, 0.0
        for b in range(bumps):
            alone += grid.bump_prior[b] * parted[other, b]
        for b in range(bumps):
            # What the other side makes of bump b: by each rule if this one has no valley, or if so.
            odds[b, 0] = grid.mirror_prior[b] * parted[other, b]
            odds[b, 1] = grid.mirror_prior[b] * either[other, b]
            odds[b, 2] = odds[b, 1] + grid.bump_prior[b] * alone
            joined = either[side, b] - parted[side, b]
            strict_total += odds[b, 0] * joined + odds[b, 2] * parted[side, b]
            lax_total += odds[b, 1] * joined + odds[b, 2] * parted[side, b]
        strict_sums, lax_sums = inlier[0, side], inlier[1, side]
        for b in range(bumps):
            least = _FADING * min(strict_total, lax_total) / odds[b, 2]
            right = 1 - grid.outlier_masses[b].sum()
            for s in range(shapes if either[side, b] > least else 0):
                value = likelihood[side, b, s]
                if value > least:
                    valley = int(grid.parted[b, s])
                    strict = max(value * odds[b, 2 * valley] / strict_total - _FADING, 0.0)
                    lax = max(value * odds[b, 1 + valley] / lax_total - _FADING, 0.0)
                    probabilities[side, s] += lax
                    for k in range(SIDE_NODES if strict + lax else 0):
                        inliers = right * grid.inlier_masses[s, k]
                        share = inliers / (inliers + grid.outlier_masses[b, k]) if k else 1.0
                        strict_sums[k] += strict * share
                        lax_sums[k] += lax * share
        strict_kept, lax_kept = strict_sums[0], lax_sums[0]
        for k in range(SIDE_NODES):
            strict_sums[k] /= strict_kept
            lax_sums[k] /= lax_kept
    return inlier, probabilities
