"""The scale on which the matrix has low rank, and the way from it back to means.

    identity   g(y) = y          root   g(y) = √(y/c)          log   g(y) = log(1 + y/c)

c is a small positive value of the data. A negative y, which is then an outlier, is mirrored.

With noise of variance σ² round f, the mean of y is not m = g⁻¹(f) but about m + σ²/2 · (g⁻¹)″(f).
For noise that is constant, grows as a count's does, or grows in proportion, that is a sum of
multiples of 1, √m, m and m²/(1 + m), in units of c.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy  # loads its subpackages on first use

from steadyrank.core.types import Array

# Values count as positive if no more than this share, which may be outliers, is not. They count as
# skewed if the same share at the top begins `_SKEW` times as far from the median as at the bottom.
_OUTER, _SKEW = 0.1, 1.2
# Each scale as a power of y, as in Box and Cox's family.
POWERS = {"identity": 1.0, "root": 0.5, "log": 0.0}


@dataclass(frozen=True)
class Link:
    """`knee` is c, and `terms` are those four multiples."""

    name: str = "identity"
    knee: float = 1.0
    terms: tuple[float, ...] = (0.0, 0.0, 1.0, 0.0)

    def transform_values(self, y: Array) -> Array:
        if self.name == "identity":
            return y
        sizes = np.minimum(np.abs(y), 1e100 * self.knee) / self.knee
        return np.copysign(np.sqrt(sizes) if self.name == "root" else np.log1p(sizes), y)

    def invert_values(self, f: Array) -> Array:
        if self.name == "identity":
            return f
        sizes = f * f if self.name == "root" else np.expm1(np.minimum(np.abs(f), 230))
        return np.copysign(self.knee * sizes, f)

    def compute_mean(self, f: Array) -> Array:
        """Return the mean of y where the matrix has the value f."""
        if self.name == "identity":
            return f
        return self.knee * (self._build_basis(f) @ self.terms)

    def calibrate_terms(self, values: Array, left_out: Array, weights: Array) -> Link:
        """Return a copy whose `terms` map `left_out` fits to `values`, both on this scale."""
        if self.name == "identity":
            return self
        basis, y = self._build_basis(left_out), self.invert_values(values) / self.knee
        # The weights of a Poisson regression, but for the very smallest fits, which may be 0.
        roots = np.sqrt(weights / (basis[:, 2] + np.abs(y) @ weights / weights.sum() / 10))
        return replace(self, terms=tuple(scipy.optimize.nnls(basis * roots[:, None], y * roots)[0]))

    def scale_terms(self, gain: float) -> Link:
        return replace(self, terms=tuple(gain * term for term in self.terms))

    def _build_basis(self, f: Array) -> Array:
        m = self.invert_values(np.maximum(f, 0)) / self.knee
        return np.stack([np.ones_like(m), np.sqrt(m), m, m * (m / (1 + m))], axis=-1)


IDENTITY = Link()


def list_nonlinear_links(y: Array) -> list[Link]:
    """Return the root and the log, if this sample of the values is positive and skewed."""
    positive = y[y > 0]
    if np.mean(y < 0) > _OUTER or len(np.unique(positive)) < 3:
        return []
    low, middle, high = np.quantile(positive, [_OUTER, 0.5, 1 - _OUTER], method="nearest")
    skewed = high - middle > _SKEW * (middle - low)
    return [Link("root", float(low)), Link("log", float(low))] if skewed else []
