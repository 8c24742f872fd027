"""The filter and the smoother against dense algebra on the processes' covariance functions."""

import numpy as np
import pytest

from steadyrank.solvers.mixed.time import kalman
from steadyrank.solvers.mixed.time.calendar import Calendar
from steadyrank.solvers.mixed.time.process import Process, compute_time_deltas

TIMESCALES = np.array([np.inf, 3.0, 2.0, 11.0])


def build_covariances(times):
    """Return each component's, from the textbook formulas. All but the AR(1) start at 0."""
    s, t = np.meshgrid(times - times[0], times - times[0])
    low, gap = np.minimum(s, t), np.abs(s - t)
    trends = [
        x**2 * (2 * low / x - 1 + np.exp(-s / x) + np.exp(-t / x) - np.exp(-gap / x))
        for x in TIMESCALES[2:]
    ]
    return [low, np.exp(-gap / TIMESCALES[1]), *trends]


@pytest.mark.parametrize("seed", range(4))
def test_the_smoother_matches_the_dense_posterior(seed):
    rng = np.random.default_rng(seed)
    count, starts = 25, np.array([0, 25])
    times = np.cumsum(rng.exponential(size=count) * (rng.random(count) < 0.8))
    roots, variances, y = (
        rng.uniform(0.2, 3, count),
        rng.exponential(size=4),
        rng.normal(size=count),
    )
    jumps, factor = 9.0 * (np.arange(count) == 10), 1.7
    parts = [factor * v * x for v, x in zip(variances, build_covariances(times), strict=True)]
    parts.append(np.outer(*[np.sqrt(np.cumsum(jumps))] * 2))
    inverse = np.linalg.inv(np.eye(count) + np.outer(roots, roots) * sum(parts))
    process = Process(variances, TIMESCALES)
    dynamics = kalman.Dynamics(
        compute_time_deltas(times, starts), jumps, process, np.array([factor])
    )
    built = kalman.build_filter(dynamics, roots, starts)
    whitened = kalman.whiten_rows(built, np.column_stack([y, np.eye(count)]))
    np.testing.assert_allclose(whitened.rows[:, 1:].T @ whitened.rows[:, 1:], inverse, atol=1e-9)

    hat_roots = 0.1 * rng.normal(size=(count, 2))
    smoothed = kalman.smooth_fit(built, np.column_stack([whitened.rows[:, 0], hat_roots]))
    explained = whitened.rows[:, 1:].T @ hat_roots
    projection, weights = inverse - explained @ explained.T, roots * (inverse @ y)
    np.testing.assert_allclose(smoothed.residuals, inverse @ y, atol=1e-9)
    np.testing.assert_allclose(smoothed.leverages, 1 - projection.diagonal(), atol=1e-9)
    np.testing.assert_allclose(smoothed.paths.T, [x @ weights for x in parts], atol=1e-8)
    np.testing.assert_allclose(smoothed.squares, [weights @ x @ weights for x in parts], atol=1e-8)
    traces = [np.vdot(projection, np.outer(roots, roots) * x) for x in parts[:4]]
    np.testing.assert_allclose(smoothed.dof[:4], traces, atol=1e-8)
    assert whitened.states[0, 0, 0] == pytest.approx((sum(parts) @ weights)[-1])


def test_the_common_level_is_an_exact_random_walk_on_few_periods():
    times = np.array([0.0, 1, 2, 5, 5.5, 9])
    calendar = Calendar(np.zeros((0, 3)), TIMESCALES).add_process(times, range(2, 4))
    columns = calendar.build_columns(times)[:, calendar.components == 0]
    np.testing.assert_allclose(columns @ columns.T, build_covariances(times)[0], atol=1e-12)


def test_the_common_process_has_equally_many_columns_for_any_long_table():
    calendar = Calendar(np.zeros((0, 3)), TIMESCALES)
    long = [calendar.add_process(np.arange(float(x)), range(2, 4)) for x in (50, 10_000)]
    assert long[0].width == long[1].width
    assert all(
        x.spans.max() == end and x.spans.min() == 0 for x, end in zip(long, (49, 9999), strict=True)
    )
