"""How far a fitted curve may be off, for draws that carry the uncertainty of its parameters.

A curve that predicts well is shrunk, and an analysis of many drawn cells would inherit that bias.
So its residuals r are regressed on a small design D with next to no penalty:

    b = G⁻¹ Dᵀ r        cov b = G⁻¹ Dᵀ diag(var r) D G⁻¹        G = DᵀD + I
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array


class Uncertainty(NamedTuple):
    """b, with a column for each output, and a square root of its covariance."""

    shifts: Array
    root: Array

    def draw_coefficients(self, rng: np.random.Generator) -> Array:
        """Coefficients of the design. Several outputs are shares, so their errors add up to 0."""
        errors, outputs = self.root @ rng.standard_normal(self.shifts.shape), self.shifts.shape[1]
        if outputs > 1:
            errors = (errors - errors.mean(axis=1, keepdims=True)) * np.sqrt(
                outputs / (outputs - 1)
            )
        return self.shifts + errors


def fit_uncertainty(design: Array, residuals: Array, variances: Array) -> Uncertainty:
    """`residuals` has a column for each output, and `variances` one value for each row."""
    gram = design.T @ design
    influence = design @ np.linalg.inv(gram + np.diag(1 + 1e-12 * np.diag(gram)))
    squares, axes = np.linalg.eigh((influence.T * variances) @ influence)
    return Uncertainty(influence.T @ residuals, axes * np.sqrt(np.maximum(squares, 0)) @ axes.T)
