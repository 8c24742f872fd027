"""The problem that a block's new rows pose, given what the model knows of their tasks."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from steadyrank.core.linalg import clip_eigenvalues
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.elimination import pad_columns
from steadyrank.solvers.mixed.equation import Predictor
from steadyrank.solvers.mixed.model import MixedModel
from steadyrank.solvers.mixed.new_tasks import start_predictor
from steadyrank.solvers.mixed.time.calendar import Calendar
from steadyrank.solvers.mixed.time.process import FIRST, compute_time_deltas
from steadyrank.solvers.multitask.data import TaskBlock
from steadyrank.solvers.multitask.solution import TaskSolution, take_tasks

# A task's τ is not kept. Its deviations beyond this multiple of their variance show it again.
_USUAL_SQUARE = 4.0


class Problem(NamedTuple):
    """`block` has the old prediction in its offset, and `design` the columns of δ. The `old`
    solution has an entry for each of its tasks, which means nothing unless the task is `known`.

    `earlier` has equally many rows for each task. With time, the first of a known task's
    `time_deltas` goes back to its last period, and its columns are centred where its level is best
    known. `initial` is as in `Dynamics`, without the error that all tasks share.
    """

    block: TaskBlock
    design: Array
    old: TaskSolution
    known: Array
    earlier: Array
    time_deltas: Array | None
    initial: Array

    @property
    def earlier_starts(self) -> Array:
        return np.arange(len(self.known) + 1) * (len(self.earlier) // len(self.known))


def build_problem(
    block: TaskBlock, solution: TaskSolution, codes: Array, calendar: Calendar | None
) -> Problem:
    """`codes` are the old indices of all new rows' tasks, or −1. `calendar` has the innovations of
    the common process since the model's last period.
    """
    model, known = solution.shared.model, codes[block.tasks] >= 0
    old = take_tasks(solution, codes[block.tasks])
    assert model is not None
    assert old.variances is not None
    design, rows = block.X.copy(), block.repeat_by_row(known)
    design[np.ix_(rows, model.list_mean_columns())] = 0
    base = block.compute_predictor(np.where(known[:, None], old.coef, model.mean))
    base, time_deltas, initial = base + model.predict_known_terms(block), None, np.zeros(0)
    if old.paths is not None and block.times is not None and calendar is not None:
        tasks = block.repeat_by_row(np.arange(len(known)))
        base += rows * old.paths.compute_values(tasks, block.times, calendar.timescales)
        time_deltas, first = compute_time_deltas(block.times, block.starts), block.starts[:-1]
        time_deltas[first] = np.where(known, block.times[first] - old.paths.last, FIRST)
        design -= block.repeat_by_row(list_centres(old, model) * known[:, None])
        design = np.hstack([design, calendar.build_columns(block.times)])
        assert model.path is not None
        own = (old.paths.covariances - model.path.paths.covariances) / model.prior.dispersion
        initial = clip_eigenvalues(own * known[:, None, None])
    earlier = _build_earlier_rows(old, model, known, block.intercept, design.shape[1])
    return Problem(
        replace(block, offset=block.add_offset(base)),
        design,
        old,
        known,
        earlier,
        time_deltas,
        initial,
    )


def list_centres(solution: TaskSolution, model: MixedModel) -> Array:
    """Return each task's centre. Its means of the features are part of its intercept."""
    assert solution.variances is not None
    centres = solution.variances.centres.astype(float)
    centres[:, model.list_mean_columns()] = 0
    return centres


def start_changes(problem: Problem, eta: Array, raw: TaskBlock, model: MixedModel) -> Predictor:
    """Start known tasks at their prediction, and new ones at the levels `eta` of the
    `raw` block.
    """
    block, known, term = problem.block, problem.known, model.prior.task
    predictor = start_predictor(raw, eta, model)
    deviations = (problem.old.coef - model.mean)[:, term.columns]
    squares = deviations**2 / model.prior.dispersion
    squares /= _USUAL_SQUARE * term.compute_covariance(len(model.mean)).diagonal()[term.columns]
    is_slope = term.columns >= block.intercept
    for k, own in enumerate((~is_slope, is_slope)):
        predictor.scales[known, k] = np.maximum(squares[known] @ own / max(own.sum(), 1), 1)
    if problem.old.paths is not None:
        predictor.volatility[known] = problem.old.paths.factors[known]
    changes = raw.add_offset(predictor.eta) - block.add_offset(np.zeros(len(eta)))
    return predictor._replace(eta=changes * ~block.repeat_by_row(known))


def _build_earlier_rows(
    old: TaskSolution, model: MixedModel, known: Array, intercept: bool, width: int
) -> Array:
    """Return the first rows of the Cholesky factor of each task's information, with its own columns
    first. The later rows would concern μ alone, whose covariance has them already.
    """
    assert old.information is not None
    assert model.correlation is not None
    size, own = len(model.mean), model.prior.task.columns
    own = own[own >= intercept]
    order = np.append(own, np.setdiff1d(np.arange(intercept, size), own))
    values, vectors = np.linalg.eigh(model.correlation[np.ix_(order, order)])
    factor = np.linalg.qr((vectors * np.sqrt(values.clip(1e-9))).T, mode="r")[: len(own)]
    roots = np.sqrt(old.information, dtype=float) * known[:, None]
    rows = np.zeros((len(known), len(own) + 1, width + 1))
    rows[:, 1:, order] = factor * roots[:, None, order]
    if intercept and old.paths is None:
        rows[:, 0, :size] = roots[:, :1] * list_centres(old, model)
    return pad_columns(rows.reshape(-1, width + 1))
