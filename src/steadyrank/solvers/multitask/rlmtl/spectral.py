"""What the tasks' own fits say about the subspace: a basis for it, and its rank (Algorithm 3)."""

import numpy as np

from steadyrank.core.types import Array


def cap_lengths(slopes: Array, radius: float) -> Array:
    """Return each row projected onto the ball of this radius."""
    lengths = np.linalg.norm(slopes, axis=1, keepdims=True)
    return slopes * np.divide(radius, lengths, np.ones(lengths.shape), where=lengths > radius)


def compute_top_directions(rows: Array, rank: int) -> Array:
    """Return the first `rank` right singular vectors, as columns."""
    return np.ascontiguousarray(np.linalg.eigh(rows.T @ rows)[1][:, ::-1][:, :rank])


def compute_capped_basis(slopes: Array, rank: int) -> Array:
    """Return the spectral method's basis. No fit may be longer than three quarters of them are."""
    return compute_top_directions(
        cap_lengths(slopes, np.quantile(np.linalg.norm(slopes, axis=1), 0.75)), rank
    )


def compute_reweighted_basis(slopes: Array, counts: Array, rank: int) -> Array:
    """Return a basis that makes Σ √n_t sin∠(β_t, Ā) small, which is where Step 1 starts."""
    lengths = np.linalg.norm(slopes, axis=1, keepdims=True)
    units = slopes / np.maximum(lengths, 1e-300) * counts[:, None] ** 0.25
    basis = compute_top_directions(units, rank)
    for _ in range(4):
        sines = np.linalg.norm(units - units @ basis @ basis.T, axis=1) / counts**0.25
        basis = np.linalg.qr(units.T @ (units @ basis / np.maximum(sines, 0.05)[:, None]))[0]
    return basis


def select_rank_by_threshold(
    slopes: Array,
    rows: float,
    *,
    t1: float,
    t2: float,
    radius: float,
    max_rank: float | None,
    target_rows: float | None,
) -> int:
    """Algorithm 3: count the singular values of the capped fits, over √T, above a threshold.

    The threshold is t1 · noise + t2 · radius · max_rank^(−3/4), where noise is √((p + log T)/n),
    or for transfer to a task with n₀ rows the larger of that and √(p/n₀).
    """
    tasks, features = slopes.shape
    noise = np.sqrt((features + np.log(tasks)) / rows)
    if target_rows is not None:
        noise = max(noise, np.sqrt(features / target_rows))
    if max_rank is None:
        max_rank = np.sqrt(tasks * rows / (target_rows or rows))
    values = np.linalg.svd(cap_lengths(slopes, radius) / np.sqrt(tasks), compute_uv=False)
    return int((values >= t1 * noise + t2 * radius * max_rank**-0.75).sum())
