"""A quadratic with an ℓ1 penalty, solved exactly by an active-set method.

The Cholesky factor of the active block is extended and cut as coordinates enter and leave, so
the work does not depend on the conditioning, and a factor serves a whole path of penalties.
"""

import numpy as np
from scipy.linalg.lapack import dpotrf

from steadyrank.core.blocks import single_threaded_blas
from steadyrank.core.jit import kernel
from steadyrank.core.types import Array

# Gram matrices are of unit columns. This much on the diagonal gets past duplicated ones.
MIN_DAMPING = 1e-11
_WORK_PER_CALL = 1e9


class ActiveSet:
    """Minimises ½ dᵀ(H + μI)d − gᵀd + Σ penaltyⱼ |βⱼ + dⱼ| over d, and updates β and g.

    H is `gram`, μ `damping`, β `coef`, and g the negative gradient, `correlation`. Coordinate 0,
    the intercept, never leaves.
    """

    def __init__(
        self, gram: Array, coef: Array, correlation: Array, damping: float = MIN_DAMPING
    ) -> None:
        self.gram, self.coef, self.correlation = gram, coef.copy(), correlation.copy()
        # Small coefficients go last, where leaving costs least.
        size = np.abs(coef)
        size[0] = np.inf
        self._order = np.argsort(-size)
        self.count = int(np.count_nonzero(size))
        self._factor = np.empty((len(coef), len(coef)))
        active = self._order[: self.count]
        while True:
            block = _build_damped_block(gram, active, damping)
            with single_threaded_blas:  # or SciPy's threads and NumPy's spin against each other
                upper, failed = dpotrf(block.T, overwrite_a=True, clean=False)
            if not failed:
                break
            damping *= 100  # rounding left a singular block slightly indefinite
        self._factor[: self.count, : self.count] = upper.T
        self._damping = damping

    def solve_quadratic(self, penalties: Array) -> Array:
        """Return the minimiser, starting from the last one."""
        for _ in range(100 + len(penalties)):
            self.count, done = _run_active_set(
                self.gram,
                self._damping,
                penalties,
                self.coef,
                self.correlation,
                self._factor,
                self._order,
                self.count,
            )
            if done:
                break
        return self.coef

    def compute_newton_step(self) -> Array:
        """d without a penalty, if every coordinate is active."""
        step = self.correlation[self._order]
        _solve_factored(self._factor, self.count, step)
        return step[np.argsort(self._order)]

    def solve_unpenalized(self, thresholds: Array) -> Array:
        """The unpenalised minimiser over those active coordinates where it passes `thresholds`."""
        factor = self._factor[: self.count, : self.count].copy()
        order = self._order[: self.count].copy()
        return _remove_shrinkage(self.gram, thresholds, self.coef, self.correlation, factor, order)


def add_ridge(
    gram: Array, coef: Array, correlation: Array, ridge: Array
) -> tuple[Array, Array, Array]:
    """Return the same three for a quadratic that has Σ `ridge` · β²/2 added."""
    return (
        (gram + np.diag(ridge), coef, correlation - ridge * coef)
        if ridge.any()
        else (gram, coef, correlation)
    )


@kernel
def _build_damped_block(gram: Array, active: Array, damping: float) -> Array:
    block = np.empty((len(active), len(active)))
    for i in range(len(active)):
        row = gram[active[i]]
        for j in range(i + 1):
            block[i, j] = row[active[j]]
        block[i, i] += damping
    return block


@kernel
def _substitute_forward(factor: Array, count: int, values: Array) -> None:
    for i in range(count):
        total = 0.0
        for j in range(i):
            total += factor[i, j] * values[j]
        values[i] = (values[i] - total) / factor[i, i]


@kernel
def _solve_factored(factor: Array, count: int, values: Array) -> None:
    _substitute_forward(factor, count, values)
    for i in range(count - 1, -1, -1):
        value = values[i] / factor[i, i]
        values[i] = value
        for j in range(i):
            values[j] -= value * factor[i, j]


@kernel
def _remove_factor_row(factor: Array, order: Array, count: int, position: int) -> None:
    """Delete a row of the factor, and rotate the rows below it back into a triangle."""
    cosines, sines = np.empty(count), np.empty(count)
    for i in range(position, count - 1):
        order[i] = order[i + 1]
        old, new = factor[i + 1], factor[i]
        for j in range(position):
            new[j] = old[j]
        carried = old[position]
        for j in range(position, i):
            new[j] = cosines[j] * carried + sines[j] * old[j + 1]
            carried = cosines[j] * old[j + 1] - sines[j] * carried
        new[i] = np.sqrt(carried * carried + old[i + 1] * old[i + 1])
        cosines[i], sines[i] = carried / new[i], old[i + 1] / new[i]


@kernel
def _run_active_set(
    gram: Array,
    damping: float,
    penalties: Array,
    coef: Array,
    correlation: Array,
    factor: Array,
    order: Array,
    count: int,
) -> tuple[int, bool]:
    """Return the new number of active coordinates, and False if the call must be repeated."""
    width = len(coef)
    signs, before, excess = np.zeros(width), np.empty(width), np.empty(width)
    slack, step = np.empty(width), np.empty(width)
    for j in range(width):
        signs[j] = (coef[j] > 0) - (coef[j] < 0)
        before[j] = coef[j]
    work, entered = 0.0, False
    for _ in range(20 + 2 * width):
        for i in range(count):
            slack[order[i]] = correlation[order[i]] - penalties[order[i]] * signs[order[i]]
        # Newton steps, each cut short where a coefficient reaches zero and leaves.
        length = 0.0
        while length < 1:
            for i in range(count):
                step[i] = slack[order[i]]
            _solve_factored(factor, count, step)
            work += 2.0 * count * count
            length, blocking = 1.0, -1
            for i in range(1, count):
                j = order[i]
                if penalties[j] and step[i] * signs[j] < 0 and abs(coef[j]) < length * abs(step[i]):
                    length, blocking = abs(coef[j] / step[i]), i
            for i in range(count - 1, -1, -1):
                j = order[i]
                coef[j] += length * step[i]
                slack[j] *= 1 - length
                crossed = penalties[j] > 0 and coef[j] * signs[j] <= 0 and step[i] * signs[j] <= 0
                if i > 0 and (i == blocking or crossed):
                    coef[j] = signs[j] = 0.0
                    _remove_factor_row(factor, order, count, i)
                    count -= 1
            if work > _WORK_PER_CALL and length > 0:
                break
        changed = False
        for j in range(width):
            moved = coef[j] - before[j]
            if moved != 0:
                changed = changed or before[j] == 0 or coef[j] == 0
                before[j] = coef[j]
                correlation[j] -= damping * moved
                for k in range(width):
                    correlation[k] -= moved * gram[j, k]
        work += count * width
        if work > _WORK_PER_CALL:
            return count, False
        if entered and not changed:
            break  # what entered has left again: its violation was rounding

        for j in range(width):
            excess[j] = abs(correlation[j]) - penalties[j] * (1 + 1e-12) if signs[j] == 0 else 0.0
        entered = False
        for _ in range(min(4 + count // 4, 1 + int(_WORK_PER_CALL / (count * count)))):
            worst = 1
            for j in range(1, width):
                if excess[j] > excess[worst]:
                    worst = j
            if width == 1 or not excess[worst] > 0:
                break
            excess[worst], entered = 0.0, True
            row = factor[count]
            for i in range(count):
                row[i] = gram[worst, order[i]]
            _substitute_forward(factor, count, row)
            pivot = gram[worst, worst] + damping
            for i in range(count):
                pivot -= row[i] * row[i]
            row[count] = np.sqrt(max(pivot, damping))
            order[count], signs[worst] = worst, 1.0 if correlation[worst] > 0 else -1.0
            count += 1
        if not entered:
            break
    return count, True


@kernel
def _remove_shrinkage(
    gram: Array, thresholds: Array, coef: Array, correlation: Array, factor: Array, order: Array
) -> Array:
    count, width = len(order), len(coef)
    result, remaining, step = coef.copy(), correlation.copy(), np.empty(count)
    for rounds_left in range(3, -1, -1):
        for i in range(count):
            step[i] = remaining[order[i]]
        _solve_factored(factor, count, step)
        for i in range(count):
            result[order[i]] += step[i]
            remaining[order[i]] = 0.0
        kept = count
        for i in range(count - 1, 0, -1):
            j = order[i]
            if rounds_left and abs(result[j]) < thresholds[j]:
                for k in range(width):
                    remaining[k] += result[j] * gram[j, k]
                result[j] = 0.0
                _remove_factor_row(factor, order, count, i)
                count -= 1
        if count == kept:
            break
    return result
