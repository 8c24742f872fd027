"""A normal distribution with a full covariance, as a chain of Bayesian ridge regressions.

    t_j = a_j + Σ_{k<j} β_jk t_k + N(0, σ_j²)        β_jk ~ N(0, σ_j²/λ_j)

The fullest columns come first. Each λ_j maximises its regression's evidence, so an exact relation
is not shrunk, and a column with few values is shrunk much. EM fills a row only up to its last
value (Rubin's monotone pattern), so a nearly empty column does not slow it down.

With the precision matrix P, the centred row r and its missing values M:

    E r_M = −P_MM⁻¹ P_MO r_O        1/var(r_j | the rest) = P_jj − P_jM P_MM⁻¹ P_Mj
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from steadyrank.core.jit import inner, kernel, require_floats
from steadyrank.core.linalg import (
    ADD,
    SET,
    copy_padded,
    create_scratch,
    factor_cholesky,
    multiply_matrices,
    solve_cholesky,
)
from steadyrank.core.simd import (
    DOUBLE_WIDTH,
    add_product,
    load_vector,
    make_zero_vector,
    store_vector,
)
from steadyrank.core.types import Array

# No column is predicted better than this share of its variance, which keeps P invertible.
MIN_NOISE = 1e-8
# A change of 10% in a noise variance counts like one of 2% of the noise's size in a fit.
_NOISE_SLACK = 25.0
# The prior of λ: half a coefficient's worth of evidence that the coefficients explain 5%.
_PRIOR_COUNT, _PRIOR_SHARE = 0.5, 0.05
# A row with more missing values, as where a category of many levels is missing, is better solved
# from its values.
_MANY_MISSING = 16
_RUN = 64  # rows at a time


class Chain(NamedTuple):
    """The mean and the precision matrix of the terms."""

    mean: Array
    precision: Array

    @property
    def coupling(self) -> float:
        """The largest score that an outlier cell can give another, as a share of its own."""
        return 1.0

    def condition_cells(self, terms: Array) -> tuple[Array, Array]:
        """Each cell's mean and variance given the other cells of its row.

        NaN is a missing value.
        """
        mean, precision, size = np.array(self.mean), require_floats(self.precision), len(self.mean)
        if (
            size <= _MANY_MISSING
            or not (sparse := np.isnan(terms).sum(axis=1) > max(_MANY_MISSING, 0.7 * size)).any()
        ):
            return _condition_rows(require_floats(terms), mean, precision)
        means, variances = np.empty((2, *terms.shape))
        means[~sparse], variances[~sparse] = _condition_rows(
            require_floats(terms[~sparse]), mean, precision
        )
        covariance, rows = np.linalg.inv(precision), np.flatnonzero(sparse)
        for part in np.array_split(rows, len(rows) // 256 + 1):
            means[part], variances[part] = _condition_on_few(terms[part], mean, covariance)
        return means, variances

    def simulate_rows(self, count: int, rng: np.random.Generator) -> Array:
        """Complete rows."""
        root = np.linalg.inv(np.linalg.cholesky(self.precision))
        return self.mean + rng.standard_normal((count, len(self.mean))) @ root

    def rescale_terms(self, mean: Array, ratios: Array) -> Chain:
        """Return a copy with another mean, and the standard deviations multiplied by `ratios`."""
        return Chain(mean, self.precision / np.outer(ratios, ratios))

    def refine_parameters(self, terms: Array, weights: Array) -> Iterator[tuple[Chain, float]]:
        """EM from here, with the largest squared change of a regression over its noise variance."""
        missing = np.isnan(terms)
        order = back = np.arange(terms.shape[1])
        last = np.full(len(terms), len(order) - 1)
        if missing.any():
            incomplete, columns = np.divmod(np.flatnonzero(missing), len(order))
            incomplete = incomplete[np.diff(incomplete, prepend=-1) > 0]
            # Columns that go missing together, as a category's levels do, cost nothing at the end.
            counts = np.bincount(columns, minlength=len(order))
            copies = np.bincount(counts)[counts] * (counts > 0)
            order = np.lexsort((counts, np.where(copies > _MANY_MISSING, copies, 0)))
            last[incomplete] = (~missing[incomplete][:, order] * (back + 1)).max(axis=1) - 1
            rows, back = np.argsort(-last.astype(np.int16), kind="stable"), np.argsort(order)
            terms, weights, last = terms[rows].take(order, axis=1), weights[rows], last[rows]
        terms, weights = require_floats(terms), require_floats(weights)
        mean, precision = self.mean[order], self.precision[order].take(order, axis=1)
        root = np.linalg.cholesky(precision[::-1, ::-1])[::-1, ::-1].T
        slopes = np.ascontiguousarray(np.eye(len(root)) - root / np.diag(root)[:, None])
        penalties = np.arange(1, len(root) + 1) / np.diag(root) ** 2 / (1 + (slopes**2).sum(axis=1))
        identity, before = np.eye(len(root)), np.diag(root) ** -2
        while True:
            shifts, noise, change = _run_em_step(
                terms, mean, weights, last, precision, penalties, slopes
            )
            # t = mean + `carry` · (each regression's shift and noise)
            carry = dtrtri(identity - slopes, lower=1, unitdiag=1)[0]
            mean, precision = mean + carry @ shifts, _invert_covariance(carry * noise @ carry.T)
            change, before = max(change, np.max(np.log(noise / before) ** 2) / _NOISE_SLACK), noise
            yield Chain(mean[back], precision[back].take(back, axis=1)), change


def build_independent_chain(terms: Array) -> Chain:
    """Return an initial chain of independent terms, for terms with a variance near 1."""
    return Chain(np.zeros(terms.shape[1]), np.eye(terms.shape[1]))


def _invert_covariance(covariance: Array) -> Array:
    """Invert with a variance floor of `MIN_NOISE`, since exact relations give a singular matrix."""
    scales = np.sqrt(np.diag(covariance))
    squares, axes = np.linalg.eigh(covariance / np.outer(scales, scales))
    root = axes / np.sqrt(np.maximum(squares, MIN_NOISE)) / scales[:, None]
    return root @ root.T


def _condition_on_few(terms: Array, mean: Array, covariance: Array) -> tuple[Array, Array]:
    """`Chain.condition_cells` from the covariance of each row's observed cells."""
    missing = np.isnan(terms)
    observed = np.argsort(missing, axis=1, kind="stable")[:, : max((~missing).sum(axis=1).max(), 1)]
    rows = np.arange(len(terms))[:, None]
    seen = ~missing[rows, observed]
    masks = seen[:, :, None] & seen[:, None]
    blocks = np.where(
        masks, covariance[observed[:, :, None], observed[:, None]], np.eye(seen.shape[1])
    )
    precisions, crosses = masks * np.linalg.inv(blocks), covariance[observed]
    scores = np.matvec(precisions, np.nan_to_num((terms - mean)[rows, observed]))
    means = mean + np.vecmat(scores, crosses)
    variances = np.diag(covariance) - np.sum(crosses * (precisions @ crosses), axis=1)
    own = 1 / np.diagonal(precisions, axis1=1, axis2=2)[seen]
    means[~missing], variances[~missing] = terms[~missing] - scores[seen] * own, own
    return means, variances.clip(1e-15 * np.diag(covariance))


@inner
def _load_run(
    terms: Array,
    mean: Array,
    first: int,
    count: int,
    precision: Array,
    run: Array,
    gradients: Array,
) -> None:
    """`run` becomes these rows, centred and with 0 for missing values, and `gradients` P
    times them.
    """
    size = len(mean)
    for i in range(np.uint64(count)):
        for j in range(np.uint64(size)):
            value = terms[np.uint64(first) + i, j] - mean[j]
            run[i, j] = 0.0 if np.isnan(value) else value
    multiply_matrices(gradients, run, precision, (count, size, size), SET)


@inner
def _find_missing(terms: Array, i: Any, size: int, missing: Array) -> Any:
    count = np.uint64(0)
    for j in range(np.uint64(size)):
        missing[count] = j
        count += np.uint64(np.isnan(terms[np.uint64(i), j]))
    return np.int64(count)


@inner
def _fill_row(row: Array, precision: Array, missing: Array, root: Array, gradients: Array) -> None:
    """Fill the `missing` of a centred row, whose values times P are `gradients`.

    `root` becomes the inverse of P_MM's Cholesky factor.
    """
    count = len(missing)
    for a in range(count):
        own = rest = precision[missing[a], missing[a]]
        for b in range(a):  # row a of the factor, kept above the diagonal
            total = 0.0
            for c in range(b + 1):
                total += root[b, c] * precision[missing[a], missing[c]]
            root[b, a], root[a, b] = total, 0
            rest -= total * total
        root[a, a] = scale = 1 / np.sqrt(max(rest, 1e-15 * own))
        for b in range(a):
            for c in range(b + 1):
                root[a, c] -= scale * root[b, a] * root[b, c]
        total = 0.0
        for b in range(a + 1):
            total += root[a, b] * gradients[missing[b]]
        for b in range(a + 1):
            row[missing[b]] -= total * root[a, b]


@kernel
def _condition_rows(terms: Array, mean: Array, matrix: Array) -> tuple[Array, Array]:
    size, precision = len(mean), copy_padded(matrix)
    means, variances = np.empty(terms.shape), np.empty(terms.shape)
    missing, root = np.empty(size + 1, np.uint64), np.empty((size, size))
    run, gradients, rests = (
        create_scratch(_RUN, size),
        create_scratch(_RUN, size),
        create_scratch(2, size),
    )
    for j in range(size):
        rests[0, j] = precision[j, j]
    usual = 1 / rests[0]
    for first in range(0, len(terms), _RUN):
        _load_run(terms, mean, first, min(_RUN, len(terms) - first), precision, run, gradients)
        for e in range(np.uint64(min(_RUN, len(terms) - first))):
            i = np.uint64(first) + e
            count = _find_missing(terms, i, size, missing)
            if count:
                _fill_row(run[e], precision, missing[:count], root, gradients[e])
            for c in range(0, size if count else 0, DOUBLE_WIDTH):
                gradient, taken = load_vector(gradients, e, c), make_zero_vector(gradients)
                for a in range(count):
                    image = make_zero_vector(gradients)
                    for b in range(a + 1):
                        image = add_product(
                            image, root[a, b], load_vector(precision, missing[b], c)
                        )
                    gradient = add_product(
                        gradient, run[e, missing[a]], load_vector(precision, missing[a], c)
                    )
                    taken = add_product(taken, image, image)
                store_vector(gradients, e, c, gradient)
                store_vector(rests, 1, c, add_product(load_vector(rests, 0, c), -1.0, taken))
            for j in range(np.uint64(size)):
                variances[i, j] = 1 / max(rests[1, j], 1e-15 * rests[0, j]) if count else usual[j]
                means[i, j] = mean[j] + (run[e, j] - gradients[e, j] * variances[i, j])
            for a in range(count):
                means[i, missing[a]], variances[i, missing[a]] = (
                    mean[missing[a]] + run[e, missing[a]],
                    0,
                )
                for b in range(a + 1):
                    variances[i, missing[b]] += root[a, b] ** 2
    return means, variances


@kernel
def _run_em_step(
    terms: Array,
    mean: Array,
    weights: Array,
    last: Array,
    matrix: Array,
    penalties: Array,
    slopes: Array,
) -> tuple[Array, Array, float]:
    """One pass over rows that are sorted by their `last` value. It updates λ and β in place."""
    size, precision = len(mean), copy_padded(matrix)
    missing, root = np.empty(size + 1, np.uint64), np.empty((size, size))
    run, gradients, weighted = (
        create_scratch(_RUN, size),
        create_scratch(_RUN, size),
        create_scratch(_RUN, size + 1),
    )
    products, transposed, total = create_scratch(size + 1, size), weighted.T, 0.0
    sums, shifts, noise, change, first = products[size], np.zeros(size), np.ones(size), 0.0, 0
    for j in range(size - 1, -1, -1):
        while first < len(last) and last[first] == j:
            rows = 1
            while rows < min(_RUN, len(last) - first) and last[first + rows] == j:
                rows += 1
            _load_run(terms, mean, first, rows, precision, run, gradients)
            for e in range(rows):
                count, weight = _find_missing(terms, first + e, j + 1, missing), weights[first + e]
                if count:
                    _fill_row(run[e], precision, missing[:count], root, gradients[e])
                for a in range(count):
                    for b in range(a + 1):
                        for c in range(b + 1):
                            products[missing[b], missing[c]] += weight * root[a, b] * root[a, c]
                for c in range(0, size, DOUBLE_WIDTH):
                    store_vector(
                        weighted,
                        e,
                        c,
                        add_product(make_zero_vector(run), weight, load_vector(run, e, c)),
                    )
                weighted[e, size], total = weight, total + weight
            multiply_matrices(products, transposed, run, (size + 1, rows, j + 1), ADD)
            first += rows
        # The remaining rows end before term j, so it is integrated out.
        for a in range(j if first < len(last) else 0):
            ratio = precision[a, j] / precision[j, j]
            for b in range(j):
                precision[a, b] -= ratio * precision[j, b]
        if total > 0:
            scatter = np.empty((j + 1, j + 1))
            for a in range(j + 1):
                for b in range(a + 1):
                    scatter[a, b] = scatter[b, a] = products[a, b] - sums[a] * sums[b] / total
            noise[j], penalties[j], moved = _regress_last_term(
                scatter, total, penalties[j], slopes[j]
            )
            shifts[j] = sums[j] / total
            for a in range(j):
                shifts[j] -= slopes[j, a] * sums[a] / total
            change = max(change, (moved + shifts[j] ** 2) / noise[j])
    return shifts, noise, change


@kernel
def _regress_last_term(
    scatter: Array, count: float, penalty: float, slopes: Array
) -> tuple[float, float, float]:
    """The last term on the others: σ², MacKay's next λ, and the mean squared change of the fit."""
    j = len(scatter) - 1
    lower, new, unit = scatter[:j, :j].copy(), scatter[j, :j].copy(), np.empty(j)
    for a in range(j):
        lower[a, a] += penalty
    factor_cholesky(lower)
    solve_cholesky(lower, new)
    determined, rest, square, moved = float(j), scatter[j, j], 0.0, 0.0
    for a in range(j):
        for b in range(a, j):  # column a of the factor's inverse
            value = 1.0 if b == a else 0.0
            for c in range(a, b):
                value -= lower[b, c] * unit[c]
            unit[b] = value / lower[b, b]
            determined -= penalty * unit[b] ** 2
        for b in range(j):
            moved += (new[a] - slopes[a]) * scatter[a, b] * (new[b] - slopes[b])
        rest -= new[a] * scatter[j, a]
        square += new[a] ** 2
    for a in range(j):
        slopes[a] = new[a]
    variance = scatter[j, j] / count if scatter[j, j] > MIN_NOISE * count else 1.0
    noise = max(rest / max(count - 1, 0.5), MIN_NOISE * variance)
    penalty = (max(determined, 0) + _PRIOR_COUNT) * noise
    return noise, penalty / (square + _PRIOR_COUNT * _PRIOR_SHARE * variance), moved / count
