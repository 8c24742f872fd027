"""One pass of the refit: each line's factors given the other side's, with each entry classified.

For a line with entries y_e whose other side has factors v_e with variances S_e,

    (Λ + Σ_e w_e (v_e v_eᵀ + S_e)) u = Λ m + Σ_e w_e y_e v_e,      w_e = p_e / σ_e²

where N(m, Λ⁻¹) is the prior, σ_e² the entry's noise variance and p_e its inlier weight.
"""

from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.jit import inner, kernel
from steadyrank.core.noise.kernels import single
from steadyrank.core.sampling import sample_share
from steadyrank.core.simd import (
    SIMD_WIDTH,
    add_product,
    load_vector,
    make_zero_vector,
    prefetch_vector,
    store_vector,
    sum_vector,
)
from steadyrank.core.types import Array
from steadyrank.solvers.completion.algebra import (
    combine_rows,
    compute_dot_product,
    compute_gram,
    compute_image_norm,
    compute_inverse_root,
)
from steadyrank.solvers.completion.entries import Lines, get_span
from steadyrank.solvers.completion.variational.consensus import MAX_ENTRIES, restart_line
from steadyrank.solvers.completion.variational.inlier_weights import (
    INLIER,
    WEIGHT,
    Rule,
    ScoredEntries,
    Z,
    weight_entries,
    widen_line_scale,
)

# A line is short if it has fewer entries than this for each coordinate.
SHORT = 4
# Leverage that is estimated from diagonal variances is trusted up to this.
_MAX_LEVERAGE = 0.3
NO_ROWS = np.zeros((0, 0), np.float32)


class Side(NamedTuple):
    """The rows or the columns, in single precision.

    An entry's noise variance is the product of its row's and its column's `noise`, over its
    weight. The prior mean of a bias is trend[0] + trend[1] · popularity, and the prior `precision`
    is infinite in the coordinates that are not fitted. `covariances` has a flattened matrix for
    each line, or no columns, and then the diagonal `variances` stand in. `means` are added to the
    prior means, and `precisions` replace the common ones. Each has a row for each line, or none.
    """

    factors: Array
    variances: Array
    covariances: Array
    noise: Array
    popularity: Array
    trend: Array
    precision: Array
    means: Array = NO_ROWS
    precisions: Array = NO_ROWS


class Pass(NamedTuple):
    """What a block's lines became, and the sums from which the priors are learned.

    `squares` and `freedom` are each line's sum of squared residuals, over the other side's noise,
    and their degrees of freedom. `determined` is the share of each coordinate's prior variance that
    the data removed, and `most` its maximum over the lines. `moved` is each line's
    squared change of the fitted values over the noise, and `scored` is a sample of the entries.
    """

    factors: Array
    variances: Array
    covariances: Array
    determined: Array
    squares: Array
    freedom: Array
    most: Array
    moved: Array
    scored: ScoredEntries


class Plan(NamedTuple):
    """How to run a pass. Short lines get `rounds` of leave-one-out reweighting, and long ones none.

    One entry in `stride` is sampled, or none if that is 0.
    """

    side: int
    size: int
    hold_out: bool
    rounds: int
    covariances: bool
    stride: int = 0


def solve_lines(block: Lines, own: Side, other: Side, rule: Rule, plan: Plan) -> Pass:
    """Update the lines of `block`, which belong to the side `own`."""
    record = np.zeros((3, len(block.values) if plan.stride else 0), single)
    found = _solve_lines(block, own, other, rule, plan, record)
    indices = sample_share(len(block.values), plan.stride) if plan.stride else slice(0)
    scored = np.array([block.values[indices], *record[:, indices]], np.float64)
    return Pass(*found, ScoredEntries(*scored[:, scored[2] > 0]))


@inner
def compute_fit_variance(own: Side, i: int, other: Side, j: Any) -> float:
    """Return the variance of the fitted value in line i at position j."""
    none = make_zero_vector(own.factors)
    terms = none
    for c in range(0, own.factors.shape[1], SIMD_WIDTH):
        u, v = load_vector(own.factors, i, c), load_vector(other.factors, j, c)
        terms = add_product(terms, add_product(none, v, v), load_vector(own.variances, i, c))
        terms = add_product(terms, add_product(none, u, u), load_vector(other.variances, j, c))
    return sum_vector(terms)


@kernel
def _solve_lines(
    block: Lines, own: Side, other: Side, rule: Rule, plan: Plan, record: Array
) -> tuple[Array, Array, Array, Array, Array, Array, Array, Array]:
    lines, width, size = len(block.starts) // 2, own.factors.shape[1], plan.size
    factors, variances = np.zeros((lines, width), single), np.zeros((lines, width), single)
    determined, most = np.zeros((lines, width), single), np.zeros(width, single)
    covariances = np.zeros((lines, width * width * plan.covariances), single)
    flat_covariance = np.zeros((1, width * width), single)
    covariance = flat_covariance.reshape((width, width))
    squares, dof, moved = np.zeros(lines), np.zeros(lines), np.zeros(lines)
    longest = 0
    for line in range(lines):
        longest = max(longest, get_span(block, line, False)[1])
    residuals, noise = np.zeros(longest, single), np.zeros(longest, single)
    unsure, before = np.zeros(longest, single), np.zeros(longest, single)
    left_out, expected = np.zeros(longest, single), np.zeros(longest, single)
    scratch, weights = np.zeros(longest, single), np.zeros(longest, single)
    inlier_weights = np.ones((4, longest), single)
    normal, root = np.zeros((width, width), single), np.zeros((width, width), single)
    columns, sums = np.zeros((width, width), single), np.zeros((3, width), single)
    image, information = np.zeros(width, single), np.zeros(width, single)
    prior = np.zeros((2, width))
    mean, precision = prior[0], prior[1]
    coordinates = np.zeros(width, np.int32)
    for a in range(width):
        coordinates[a] = a
    coordinates = coordinates[:size]

    for line in range(lines):
        i = block.first + line
        start, count = get_span(block, line, plan.hold_out)
        following = block.starts[2 * line + 2]
        picks, values = block.others[start : start + count], block.values[start : start + count]
        known = False
        for a in range(width):
            factors[line, a] = own.factors[i, a]
            precision[a] = own.precisions[i, a] if len(own.precisions) else own.precision[a]
            known |= precision[a] > 2 * own.precision[a]
            mean[a] = own.means[i, a] if len(own.means) else 0
            if precision[a] == np.inf:
                mean[a] = own.factors[i, a]
            elif a == plan.side:
                mean[a] += own.trend[0] + own.trend[1] * own.popularity[i]
        for e in range(count):
            j = np.uint64(picks[e])
            residuals[e] = values[e] - compute_dot_product(factors, line, other.factors, j)
            unsure[e] = compute_fit_variance(own, i, other, j)
            noise[e] = own.noise[i] * other.noise[j]
        if len(block.weights):
            for e in range(count):
                noise[e] /= block.weights[start + e]
        for e in range(count):
            before[e], expected[e] = residuals[e], noise[e] + unsure[e]
        weight_entries(rule, count, values, residuals, expected, inlier_weights)
        for e in range(count):
            # As far as an entry had weight, it has drawn the fit towards itself. Undo that.
            rest = single(1) - inlier_weights[WEIGHT, e] * unsure[e] / noise[e]
            undo = single(1) / max(rest, single(1 - _MAX_LEVERAGE))
            left_out[e], expected[e] = residuals[e] * undo, noise[e] + unsure[e] * undo
        weight_entries(rule, count, values, left_out, expected, inlier_weights)
        conflict = False
        for e in range(count if 1 < count <= MAX_ENTRIES and len(rule.densities) else 0):
            conflict |= inlier_weights[INLIER, e] < 0.5
        restarted = conflict and restart_line(
            rule, values, prior, other.factors, picks, noise, inlier_weights, expected
        )
        # The size of a line is known if its prior comes from earlier entries.
        if not restarted and not known:
            widen_line_scale(rule, count, inlier_weights)

        rounds = plan.rounds if count < SHORT * size and rule.harmless < np.inf else 0
        for turn in range(rounds + 1):
            for e in range(count):
                # In a short line an outlier value keeps a little weight, in case the others are
                # worse.
                least = single(rounds > 0) / (
                    single(1) + inlier_weights[Z, e] * inlier_weights[Z, e]
                )
                outliers = single(1) - inlier_weights[INLIER, e]
                # A doubtful entry goes only its share of the way, however little else is known.
                added_variance = outliers * (single(1) - least) * (expected[e] - noise[e])
                weights[e] = (inlier_weights[WEIGHT, e] + least * outliers) / (
                    noise[e] + added_variance
                )
                scratch[e] = weights[e] * residuals[e]
            compute_gram(normal, size, weights, other.factors, picks)
            combine_rows(sums, 0, scratch, other.factors, picks, sums.shape[1])
            if other.covariances.shape[1]:
                combine_rows(flat_covariance, 0, weights, other.covariances, picks, size * width)
            else:
                combine_rows(sums, 1, weights, other.variances, picks, sums.shape[1])
                for a in range(size):
                    covariance[a, a] = sums[1, a]
            for a in range(size):
                for c in range(0, width, SIMD_WIDTH):
                    store_vector(
                        normal,
                        a,
                        c,
                        add_product(load_vector(normal, a, c), 1.0, load_vector(covariance, a, c)),
                    )
                information[a] = normal[a, a]
                if precision[a] < np.inf:
                    sums[0, a] -= precision[a] * (factors[line, a] - mean[a])
                    sums[0, a] -= compute_dot_product(covariance, a, factors, line)
                    # The last term keeps the rounding of a nearly singular line in bounds.
                    normal[a, a] = precision[a] + information[a] * single(1 + 1e-5)
            compute_inverse_root(normal, root, size, precision)
            for a in range(size):
                image[a] = compute_dot_product(root, a, sums, 0)
            combine_rows(sums, 2, image, root, coordinates, sums.shape[1])
            for a in range(size):
                factors[line, a] += sums[2, a]
            for e in range(count):
                residuals[e] = values[e] - compute_dot_product(
                    factors, line, other.factors, picks[e]
                )
                # The tables of a large matrix are far from the processor; ask for the next line's.
                ahead = block.others[min(following + e, len(block.others) - 1)]
                prefetch_vector(other.factors, ahead, 0)
                prefetch_vector(other.variances, ahead, 0)
            if turn == rounds:
                break
            # A line with few entries can overfit an outlier, so each is classified by the rest.
            for a in range(size):
                for b in range(size):
                    columns[b, a] = root[a, b]
            for e in range(count):
                scratch[e] = compute_image_norm(columns, size, other.factors, picks[e])
            for e in range(count):
                rest = max(single(1) - weights[e] * scratch[e], single(1e-4))
                left_out[e] = residuals[e] / rest
                expected[e] = noise[e] + unsure[e] + scratch[e] / rest
            weight_entries(rule, count, values, left_out, expected, inlier_weights)

        inlier_count, square, change = single(0), single(0), single(0)
        for e in range(count):
            inlier_count += inlier_weights[INLIER, e]
            square += inlier_weights[WEIGHT, e] * residuals[e] * residuals[e] / noise[e]
            change += weights[e] * (residuals[e] - before[e]) * (residuals[e] - before[e])
        moved[line] = change
        for e in range(count if plan.stride else 0):
            record[0, start + e], record[1, start + e] = values[e] - left_out[e], expected[e]
            record[2, start + e] = inlier_weights[INLIER, e]
        for a in range(width):
            image[a] = 0
        for b in range(size):
            for a in range(width):
                image[a] += root[b, a] * root[b, a]
        for a in range(size):
            if precision[a] < np.inf:
                share = max(1 - precision[a] * image[a], 0)
                determined[line, a], most[a] = share, max(most[a], share)
                # Variances that keep each coordinate's share of the leverage, though diagonal.
                least = single(1e-3) * precision[a]
                variances[line, a] = (share + single(1e-3)) / (information[a] + least)
                inlier_count -= share * (1 - covariance[a, a] / (information[a] + least))
            inlier_count -= factors[line, a] * compute_dot_product(covariance, a, factors, line)
        if plan.covariances:
            for a in range(width):
                image[a] = 1
            compute_gram(covariances[line].reshape((width, width)), size, image, root, coordinates)
        # Where the factors leave few degrees of freedom, the old noise level makes up for them.
        missing = max(0.25 * count - inlier_count, 0)
        squares[line], dof[line] = (square + missing) * own.noise[i], inlier_count + missing
    return factors, variances, covariances, determined, squares, dof, most, moved
