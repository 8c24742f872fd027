"""Where new components start: the top singular vectors of the trimmed residuals."""

from typing import Any

import numpy as np

from steadyrank.core.losses import compute_tukey_weight
from steadyrank.core.simd import pad_count
from steadyrank.core.types import Array
from steadyrank.solvers.completion.entries import Entries, Lines
from steadyrank.solvers.completion.factors import Pair, evaluate_cells, pack_columns
from steadyrank.solvers.completion.residuals import scale_residuals
from steadyrank.solvers.completion.spectrum import build_sparse_matrix, find_top_singular_vectors
from steadyrank.solvers.completion.variational.refit import State, extend_state

# Tukey's cutoff, in standard deviations. The first components ignore the largest residuals, which
# could otherwise cancel the signal; later ones have a fit to test them against.
FIRST_CUTOFF, LATER_CUTOFF = 2.0, 6.0
# So many steps of subspace iteration find about this share of the norm of noise.
STEPS, _FOUND = 5, 0.97
# Entries vote on only this many components: the weaker ones are noise, which sides with any entry.
VOTERS = 3
# The extreme values vote in tiers, which start at these quantiles of their size.
_TIERS = np.linspace(0.7, 0.95, 6)


def add_components(entries: Entries, state: State, new: Pair) -> State:
    """`state` with the `new` directions as components, to be fitted or to fade."""
    left, right = new[0], new[1].copy()
    if not (count := left.shape[1]):
        return state
    # The new components are expected to explain half of what is now noise.
    noise = [side.noise.mean() for side in state.sides]
    variance = float(np.sqrt(noise[0] * noise[1] / (2 * count)))
    right *= np.sqrt(variance / np.average(right**2, axis=0, weights=entries.counts[1]))
    return extend_state(state, (np.zeros_like(left), right), variance)


def find_contested_radius(entries: Entries, state: State, new: Pair) -> float:
    """The size beyond which values contradict the pattern of the others, or 0 if they do not.

    Inlier extremes side with that pattern, and scattered outliers are evenly split.
    """
    left, right = (table[:, :VOTERS] for table in new)
    if not left.shape[1]:
        return 0.0
    radii = np.quantile(np.abs(entries.sample), _TIERS)
    pattern = pack_columns(left, dtype=np.float32), pack_columns(right, dtype=np.float32)
    along, against = entries.blocks[0].sum(_count_votes, state.factors, pattern, radii)
    contested = run_sign_test(along, against)
    return float(radii[contested.argmax()]) if contested.any() else 0.0


def run_sign_test(along: Any, against: Any) -> Any:
    """Return whether the votes against exceed those of a fair coin by three standard deviations."""
    return against - along > 3 * np.sqrt(along + against)


def find_directions(
    entries: Entries, state: State, count: int, rng: np.random.Generator, clear: bool = False
) -> Pair:
    """Return up to `count` leading components of the trimmed residuals.

    With `clear` there are none if the first stays below the norm of noise, which for an m × n
    matrix A is at least ‖A‖_F (1/√m + 1/√n).
    """
    cutoff = FIRST_CUTOFF if state.warm_up else LATER_CUTOFF
    tables, noise = state.factors, [side.noise for side in state.sides]
    blocks = [
        entries.blocks[s].apply(
            _trim_residuals,
            (tables[s], tables[1 - s]),
            (noise[s], noise[1 - s]),
            cutoff,
            entries.hold_out,
        )
        for s in (0, 1)
    ]
    scores = build_sparse_matrix(blocks, tables[0].dtype)
    # Without these weights the fullest lines would be the top vectors, with or without a signal.
    weights = [((c + c.mean() / 2)[:, None] ** -0.5).astype(np.float32) for c in entries.counts]
    start = rng.standard_normal((entries.shape[1], pad_count(count + 2)), np.float32)

    def multiply_basis(side: int, basis: Array) -> Array:
        return weights[side] * scores(side, weights[1 - side] * basis)

    values, vectors = find_top_singular_vectors(multiply_basis, start, STEPS)
    count = min(count, int(np.count_nonzero(values)))
    if clear:
        size = np.linalg.norm(multiply_basis(0, start)) / start.shape[1] ** 0.5
        count *= bool(values[0] > _FOUND * size * sum(x**-0.5 for x in entries.shape))
    left, right = (vectors[s][:, :count] * weights[s] * np.sqrt(noise[s])[:, None] for s in (0, 1))
    return left * values[:count], right


def _trim_residuals(
    block: Lines, factors: Pair, noise: Pair, cutoff: float, hold_out: bool
) -> Lines:
    """Tukey's slope at each residual over its standard deviation."""
    scores = scale_residuals(block, *factors, *noise, hold_out)
    return block._replace(values=scores * compute_tukey_weight(scores, cutoff))


def _count_votes(block: Lines, factors: Pair, pattern: Pair, radii: Array) -> Array:
    """Count the residuals along and against the `pattern`, between consecutive `radii`."""
    extreme = np.flatnonzero(np.abs(block.values) > radii[0])
    rows, columns, values, _ = block.to_triples().take_entries(extreme)
    sides = (values - evaluate_cells(*factors, rows, columns)) * evaluate_cells(
        *pattern, rows, columns
    )
    tiers = np.searchsorted(radii, np.abs(values)) - 1
    return np.array([np.bincount(tiers, votes, len(radii)) for votes in (sides > 0, sides < 0)])
