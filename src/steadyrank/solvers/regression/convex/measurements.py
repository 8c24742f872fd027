"""Trace regression's view of X: products with it and with its transpose, in batches.

The measurements are centred and brought to unit size, so B is in units of `size`.
"""

from abc import ABC, abstractmethod

import numpy as np

from steadyrank.core.jit import kernel
from steadyrank.core.types import Array

_CHUNK = 2**16
# Below this many values X stays in the cache, and single precision saves nothing.
_LARGE = 2**17


class Measurements(ABC):
    """`centre` is the mean measurement, and `size` the root mean square of a centred entry."""

    centre: Array
    size: float

    @abstractmethod
    def apply_forward(self, coefs: Array, exact: bool = False) -> Array:
        """⟨Xᵢ, B⟩ for each B of a stack. Single precision may be used unless `exact`."""

    @abstractmethod
    def apply_adjoint(self, row_values: Array, exact: bool = False) -> Array:
        """Σ vᵢ Xᵢ for each v in the rows of `row_values`."""


class Matrices(Measurements):
    """A flat array of measurements, and a centred copy in single precision if it is large.

    A product is limited by the speed of memory, so the copy halves its cost.
    """

    def __init__(self, X: Array, shape: tuple[int, int], weights: Array, centred: bool) -> None:
        self._X, self._shape = X, shape
        step = max(1, _CHUNK // X.shape[1])
        self._chunks = [slice(start, start + step) for start in range(0, len(X), step)]
        # A few rows give a rough centre and size, so that one pass finds the true ones and copies.
        sample = X[np.flatnonzero(weights)[:: max(1, np.count_nonzero(weights) // 16)]]
        origin = sample.mean(axis=0, dtype=np.float64) * centred
        rough = float(np.abs(sample - origin).max()) or float(np.abs(origin).max()) or 1.0
        large, in_range = X.size > _LARGE, 1e-9 < rough < 1e9
        in_place = (
            large and X.dtype == np.float32 and in_range and np.abs(origin).max() < 10 * rough
        )
        self._quick = X if in_place else np.empty(X.shape, np.float32 if large else np.float64)
        shift, square = np.zeros(X.shape[1]), 0.0
        for rows in self._chunks:
            part = np.ascontiguousarray(X[rows], np.float64)
            part.flags.writeable = False  # one compiled signature, whatever X is
            copy = np.empty(part.shape, np.float32) if in_place else self._quick[rows]
            square += _standardize_rows(part, weights[rows], origin, 1 / rough, copy, shift)
        shift *= centred
        self._mean = origin + rough * shift
        self.centre = self._mean.reshape(shape)
        if not square * rough * rough < np.inf:
            raise ValueError("X holds values above 1e150, whose squares overflow. Rescale it.")
        variance = (square - shift @ shift) / X.shape[1]
        level = float(np.abs(self._mean).max())
        self.size = rough * float(np.sqrt(max(variance, 0)))
        if self.size <= 1e-14 * level:
            self.size = np.inf  # all measurements are the same
        self._far = level > 1e3 * self.size
        self._quick_factor = (1.0 if in_place else rough) / self.size
        self._quick_mean = self._mean if in_place else shift

    def apply_forward(self, coefs: Array, exact: bool = False) -> Array:
        flat = coefs.reshape(len(coefs), -1)
        if not exact or self._quick.dtype == np.float64:
            product = (self._quick @ flat.astype(self._quick.dtype).T).T
            return (product - (flat @ self._quick_mean)[:, None]) * self._quick_factor
        if self._X.dtype == np.float64 and not self._far:
            return (flat @ self._X.T - (flat @ self._mean)[:, None]) / self.size
        return (
            np.hstack([flat @ (self._X[rows] - self._mean).T for rows in self._chunks]) / self.size
        )

    def apply_adjoint(self, row_values: Array, exact: bool = False) -> Array:
        sums = row_values.sum(axis=1, keepdims=True)
        if not exact or self._quick.dtype == np.float64:
            product = row_values.astype(self._quick.dtype) @ self._quick
            flat = (product - sums * self._quick_mean) * self._quick_factor
        elif self._X.dtype == np.float64 and not self._far:
            flat = (row_values @ self._X - sums * self._mean) / self.size
        else:
            parts = (row_values[:, rows] @ (self._X[rows] - self._mean) for rows in self._chunks)
            flat = sum(parts, np.zeros(1)) / self.size
        return flat.reshape(-1, *self._shape)


@kernel
def _standardize_rows(
    X: Array, weights: Array, origin: Array, factor: float, copy: Array, sums: Array
) -> float:
    """Write (X − origin) · factor to `copy`, add its weighted rows to `sums`, return its square."""
    square = 0.0
    for i in range(X.shape[0]):
        length = 0.0
        for j in range(X.shape[1]):
            value = (X[i, j] - origin[j]) * factor
            copy[i, j] = value
            sums[j] += weights[i] * value
            length += value * value
        square += weights[i] * length
    return square


class Factors(Measurements):
    """Measurements aᵢ bᵢᵀ, which are never formed."""

    def __init__(self, left: Array, right: Array, weights: Array, centred: bool) -> None:
        self._left, self._right = np.asarray(left, float), np.asarray(right, float)
        self.centre = (self._left.T * weights) @ self._right * centred
        square = weights @ (np.vecdot(self._left, self._left) * np.vecdot(self._right, self._right))
        variance = square - np.vdot(self.centre, self.centre)
        varies = variance > 1e-14 * square
        self.size = float(np.sqrt(variance / self.centre.size)) if varies else np.inf

    def apply_forward(self, coefs: Array, exact: bool = False) -> Array:
        values = [np.vecdot(self._left @ B, self._right) - np.vdot(self.centre, B) for B in coefs]
        return np.array(values) / self.size

    def apply_adjoint(self, row_values: Array, exact: bool = False) -> Array:
        sums = [(self._left.T * v) @ self._right - v.sum() * self.centre for v in row_values]
        return np.array(sums) / self.size
