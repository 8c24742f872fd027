"""One fit from its start: the rank grows until new components fade."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from steadyrank.core.progress import track_steps
from steadyrank.core.simd import SIMD_WIDTH
from steadyrank.solvers.completion.entries import Entries
from steadyrank.solvers.completion.factors import BIASES
from steadyrank.solvers.completion.result import Settings
from steadyrank.solvers.completion.variational.growth import (
    add_components,
    find_contested_radius,
    find_directions,
)
from steadyrank.solvers.completion.variational.refit import (
    State,
    Stop,
    build_flat_state,
    run_sweep,
    sweep_until_stable,
)

# The largest rank that the search reaches by itself. A sweep costs rank² for each entry.
LARGEST_RANK = 126


def start_fit(entries: Entries, settings: Settings) -> tuple[State, float]:
    """The biases after one sweep with the first components, and `find_contested_radius`
    of those.
    """
    harmless = (settings.delta or 0) / entries.unit
    state = run_sweep(entries, build_flat_state(entries, settings.biases, harmless))
    count = min(settings.rank or SIMD_WIDTH - BIASES, _get_rank_limit(entries, settings))
    new = find_directions(entries, state, count, np.random.default_rng(settings.seed))
    radius = find_contested_radius(entries, state, new) if harmless < np.inf else 0.0
    return add_components(entries, state, new), radius


def search_rank(entries: Entries, state: State, settings: Settings, stop: Stop) -> Iterator[State]:
    """Settled fits: that of a `start_fit`, and then with more components while some of
    them last.
    """
    rng, limit = np.random.default_rng([settings.seed, 1]), _get_rank_limit(entries, settings)
    rank, scale, tried = 0, state.scale, max(state.rank, SIMD_WIDTH - BIASES)
    for _ in track_steps(range(limit + 1), "Finding the rank", open_ended=True):
        state = sweep_until_stable(entries, state, stop)
        yield state
        # Components that faded under a noise level that has since fallen deserve another try.
        stuck = state.rank <= rank and state.scale > 0.8 * scale
        if stuck or state.rank == limit or state.sweeps >= stop.sweeps:
            break
        rank, scale = state.rank, state.scale
        # Components that fit in the padding of the factors cost little.
        requested = rank if rank == tried else max(4, -(BIASES + rank) % SIMD_WIDTH)
        new = find_directions(entries, state, min(requested, limit - rank), rng, 0 < rank < tried)
        if not new[0].shape[1]:
            break
        state = add_components(entries, state, new)
        tried = state.rank


def fit_rank(entries: Entries, state: State, settings: Settings, stop: Stop) -> State:
    """Return the last state of `search_rank`."""
    return deque(search_rank(entries, state, settings, stop), 1)[0]


def _get_rank_limit(entries: Entries, settings: Settings) -> int:
    return min(LARGEST_RANK if settings.rank is None else settings.rank, *entries.shape)
