"""The rank and the penalties for "auto", in whatever units the data have.

The paper's rules assume unit noise and unit features. Here the noise, the size of the
coefficients and the rank are read off the mixed model, which needs none of them.
"""

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.mixed.likelihood import mark_link_rows
from steadyrank.solvers.mixed.model import MixedModel
from steadyrank.solvers.mixed.posterior import TaskFits
from steadyrank.solvers.multitask.data import TaskBlock
from steadyrank.solvers.multitask.rlmtl.step1 import Penalties


def choose_rank(model: MixedModel, intercept: bool) -> int:
    """The rank of W, plus one if the mean slopes lie outside its span. RL-MTL has no mean."""
    first, loadings = int(intercept), model.prior.task.embed_loadings(len(model.mean))
    errors = np.sqrt(model.prior.dispersion * model.covariance.diagonal())
    M = (np.column_stack([model.mean, loadings]) / errors[:, None])[first:]
    outside = M[:, 0] - M[:, 1:] @ np.linalg.lstsq(M[:, 1:], M[:, 0])[0]
    return min(max(loadings.shape[1] + int(outside @ outside > 2 * len(M) + 8), 1), len(M))


def describe_tasks(block: TaskBlock, fits: TaskFits, row_weights: Array) -> tuple[Array, ...]:
    """Return each task's number, its coefficients, the dispersion of its loss, its expected
    inliers, and the mean diagonal entry of ∇²f.
    """
    slopes, weights = block.X[:, int(block.intercept) :], block.weights * row_weights[0] + 1e-300
    # The squared loss has no factor ½.
    dispersion = fits.dispersion * (1 + mark_link_rows(block)[block.starts[:-1]])
    curvature = block.call_family("compute_curvature", block.compute_predictor(fits.coef))
    squares = np.einsum("ij,ij->i", slopes, slopes) / slopes.shape[1]
    counts = block.sum_by_task(weights)
    curvatures = block.sum_by_task(weights * curvature * squares) / counts
    return block.tasks, fits.coef, dispersion, counts, curvatures


def choose_penalties(
    model: MixedModel,
    coef: Array,
    dispersion: Array,
    counts: Array,
    curvatures: Array,
    rank: int,
    intercept: bool,
) -> Penalties:
    """Penalties that noise alone only just overcomes, and smaller ones where the tasks drift.

    With the dispersion φ and the mean curvature c, noise gives ‖∇f‖ ≈ √(φ c p/n). A task leaves its
    anchor when ‖∇f‖ > γ/√n, and the subspace when ‖∇f‖ ‖β‖ > λ/√n. If noise is only the share s of
    ‖∇f‖², the best linear shrinkage keeps 1 − s of the way, and so does a threshold √s as large.
    """
    slopes = coef[:, int(intercept) :]
    term = model.prior.task
    variances = term.diagonal.expand_variances()[term.columns >= intercept]
    drift = model.prior.dispersion * variances.sum() / slopes.shape[1]
    share = np.median(1 / (1 + counts * curvatures * drift / dispersion))
    variance = np.median(dispersion * curvatures) * (slopes.shape[1] + np.log(len(slopes)))
    correction = float(np.sqrt(share * variance))
    length = float(np.median(np.linalg.norm(slopes, axis=1)))
    ridge = float(np.median(dispersion)) * max(rank, 1) / max(length**2, 1e-150)
    return Penalties(correction * length, correction, ridge)
