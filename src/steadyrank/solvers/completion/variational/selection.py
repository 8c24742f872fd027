"""The choice among fits, by cells whose values none of them has seen.

The candidates are a fit on each scale, each also with Cauchy's weights if its tails are heavy; the
biases alone; and a fit that contests the extreme values, if those contradict the others.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import norm

from steadyrank.core.progress import track_steps
from steadyrank.core.types import Array
from steadyrank.solvers.completion.calibration import match_total
from steadyrank.solvers.completion.entries import (
    SAMPLE_SIZE,
    Entries,
    Lines,
    Triples,
    sample_held_out_indices,
)
from steadyrank.solvers.completion.link import IDENTITY, POWERS, Link, list_nonlinear_links
from steadyrank.solvers.completion.result import Settings, as_model
from steadyrank.solvers.completion.variational.growth import run_sign_test
from steadyrank.solvers.completion.variational.refit import (
    State,
    Stop,
    keep_components,
    sweep_until_stable,
)
from steadyrank.solvers.completion.variational.search import fit_rank, search_rank, start_fit
from steadyrank.solvers.validation import ValidationCurve

# With fewer held-out entries than this there is nothing to choose by.
_MIN_HELD_OUT = 8


@dataclass(frozen=True)
class _Trial:
    """A candidate, with its prediction, error and inlier weight at each held-out entry."""

    link: Link
    state: State
    predicted: Array
    errors: Array
    inliers: Array

    def compute_score(self, weights: Array) -> float:
        kept = weights > 0
        return float(norm(np.sqrt(weights[kept] / weights.sum()) * self.errors[kept]))


def select_fit(
    lay_out: Callable[[Link], Entries], settings: Settings, stop: Stop
) -> tuple[Entries, State, ValidationCurve | None]:
    """The entries on the chosen scale, a settled fit to them, and the best score of each scale."""
    entries = lay_out(IDENTITY)
    enough = len(_sample_held_out(entries).values) >= _MIN_HELD_OUT
    tuned = enough and settings.alpha is None and settings.delta is None
    first, radius = start_fit(replace(entries, hold_out=tuned), settings)
    if not tuned and not (enough and radius):
        return entries, fit_rank(entries, first, settings, stop), None
    if not tuned:
        first = start_fit(replace(entries, hold_out=True), settings)[0]

    trials = list(_run_trials(entries, first, settings, stop, tuned))
    contested = _fit_contested(entries, first, radius, settings, stop) if radius else None
    bends = tuned and settings.biases and settings.bend and not contested
    for link in track_steps(
        list_nonlinear_links(entries.center + entries.unit * entries.sample) if bends else [],
        "Choosing the scale",
    ):
        entries = lay_out(link)
        first = start_fit(replace(entries, hold_out=True), settings)[0]
        trials += _run_trials(entries, first, settings, stop, tuned)

    weights = contested.inliers if contested else _compute_test_weights(trials)
    trials += [contested] if contested else []
    if len({trial.link.name for trial in trials}) > 1:
        weights = weights * _compute_relative_weights(trials)
    best = min(trials, key=lambda trial: trial.compute_score(weights))
    if best.link != entries.link:
        entries = lay_out(best.link)
    state = replace(best.state, moved=np.inf)
    state = (
        fit_rank(entries, state, settings, stop)
        if state.rank
        else sweep_until_stable(entries, state, stop)
    )
    return entries, state, _build_curve(trials, best, weights)


def _run_trials(
    entries: Entries, first: State, settings: Settings, stop: Stop, variants: bool
) -> Iterator[_Trial]:
    """The fit from the start `first`, and its `variants`."""
    entries = replace(entries, hold_out=True)
    trial = _start_search(entries, first, settings, stop)
    yield trial
    state = trial.state
    if variants and state.scored and state.detector.needs_cauchy_weights(state.scored):
        use_cauchy = replace(state, detector=replace(state.detector, use_cauchy=True))
        steadied = _run_trial(entries, sweep_until_stable(entries, use_cauchy, stop), settings)
        # These weights can miss the mean of a large row, so they must gain by more than chance.
        if _compute_gain(trial, steadied) > 2:
            yield replace(steadied, inliers=trial.inliers)
    # Components can fit a few rare values exactly, and the noise level then seems to vanish.
    if variants and state.rank and settings.rank is None:
        biases = _run_trial(entries, keep_components(state, np.zeros(state.rank, bool)), settings)
        # One entry alone, however large, cannot make a gain of more than one standard error.
        if _compute_gain(trial, biases) > 1:
            yield replace(biases, inliers=trial.inliers)


def _compute_gain(trial: _Trial, variant: _Trial) -> float:
    """Return by how many standard errors the `variant` has the lower squared error."""
    kept = trial.inliers > 0
    errors = np.array([trial.errors[kept], variant.errors[kept]])
    squares = (errors / (np.abs(errors).max(initial=0) or 1)) ** 2
    gains = trial.inliers[kept] * (squares[0] - squares[1])
    return float(gains.sum() / (norm(gains) or 1))


def _fit_contested(
    entries: Entries, first: State, radius: float, settings: Settings, stop: Stop
) -> _Trial | None:
    """The fit that contests the values beyond `radius`, if the held-out ones contradict it too."""
    first = replace(first, detector=replace(first.detector, radius=radius))
    trial = _start_search(replace(entries, hold_out=True), first, settings, stop)
    rows, columns, values, _ = _sample_held_out(entries)
    extreme = np.abs(values) > radius
    # The entries of a cell share its prediction, so they have one vote between them.
    cells = np.unique([rows[extreme], columns[extreme]], axis=1, return_inverse=True)[1].ravel()
    sides = np.bincount(cells, (values * (trial.predicted - np.median(trial.predicted)))[extreme])
    return trial if run_sign_test(np.sum(sides > 0), np.sum(sides < 0)) else None


def _start_search(entries: Entries, first: State, settings: Settings, stop: Stop) -> _Trial:
    """Run the search for the rank, as far as its first components. Only the winner goes on."""
    for state in search_rank(entries, first, settings, stop):
        if state.rank:
            break
    return _run_trial(entries, state, settings)


def _run_trial(entries: Entries, state: State, settings: Settings) -> _Trial:
    model, held = as_model(entries, settings, state), _sample_held_out(entries)
    if settings.biases:
        model = match_total(entries, model, max(1, entries.size // (4 * SAMPLE_SIZE)))
    predicted = model.predict_cells(held.rows, held.columns)
    inliers = model.compute_inliers(held) * held.expand_weights().astype(np.float64)
    return _Trial(
        entries.link, state, predicted, model.restore_units(held.values) - predicted, inliers
    )


def _compute_test_weights(trials: list[_Trial]) -> Array:
    """Return test weights for all, without the entries that one flags and none comes much
    nearer to.
    """
    errors, inliers = np.abs([t.errors for t in trials]), np.array([t.inliers for t in trials])
    return np.where(errors > 2 * errors.min(axis=0), np.inf, inliers).min(axis=0)


def _compute_relative_weights(trials: list[_Trial]) -> Array:
    """Return weights that make errors relative, or a few large cells would choose the scale."""
    sizes = np.mean([np.abs(trial.predicted) for trial in trials], axis=0)
    return (1 + 10 * sizes / (np.median(sizes) or sizes.max() or 1)) ** -2


def _build_curve(trials: list[_Trial], best: _Trial, weights: Array) -> ValidationCurve | None:
    names = list(dict.fromkeys(trial.link.name for trial in trials))
    scores = [
        min(t.compute_score(weights) for t in trials if t.link.name == name) for name in names
    ]
    powers = np.array([POWERS[name] for name in names])
    curve = ValidationCurve("power", powers, np.array(scores), POWERS[best.link.name])
    return curve if len(names) > 1 else None


def _sample_held_out(entries: Entries) -> Triples:
    """Return a sample of the held-out entries, which is the same on every scale."""
    parts = entries.blocks[0].map(_sample_block, max(1, entries.size // (50 * SAMPLE_SIZE)))
    return Triples(*map(np.concatenate, zip(*parts, strict=True)))


def _sample_block(block: Lines, stride: int) -> Triples:
    return block.to_triples().take_entries(sample_held_out_indices(block, stride))
