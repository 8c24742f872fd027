"""A loop that reaches the result and does not converge says so."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import steadyrank as sr
from steadyrank.solvers.imputation import factors
from steadyrank.solvers.multitask.rlmtl import fit as rlmtl
from steadyrank.solvers.multitask.rlmtl import step2
from steadyrank.solvers.multitask.rlmtl.step1 import _predict_bundle_decrease
from steadyrank.solvers.regression.convex import trace

RNG = np.random.default_rng(0)
TASK, X = np.arange(600) % 10, RNG.normal(size=(600, 4))
TABLE = np.column_stack([TASK, X])
ETA = np.vecdot(X, (RNG.normal(size=(10, 2)) @ RNG.normal(size=(2, 4)))[TASK]) / 2
Y, COUNTS = ETA + RNG.normal(size=600), RNG.poisson(np.exp(ETA.clip(max=3)))
MATRIX = RNG.normal(size=(60, 4)) @ RNG.normal(size=(4, 30)) + RNG.normal(0, 0.3, (60, 30))


def test_a_tolerance_below_rounding_stalls_the_imputer():
    with pytest.warns(ConvergenceWarning, match="stalled.*change per sweep.*would not help"):
        sr.LowRankImputer(tol=1e-30).fit(MATRIX)


def test_too_few_sweeps_cap_the_imputer():
    with pytest.warns(ConvergenceWarning, match="stopped after 1 iteration.*Raise max_iter"):
        sr.LowRankImputer(max_iter=1).fit(MATRIX)


def test_the_limit_of_the_rank_search_is_reported(monkeypatch):
    monkeypatch.setattr(factors, "LARGEST_RANK", 2)
    with pytest.warns(ConvergenceWarning, match="rank stopped at its limit of 2"):
        sr.LowRankImputer().fit(MATRIX)


def test_a_tolerance_below_rounding_stalls_step_1():
    with pytest.warns(ConvergenceWarning, match="stalled.*promised decrease"):
        sr.MultiTaskRegressor(0, method="shared", rank=2, tol=1e-300).fit(TABLE, Y)


def test_gradients_on_both_sides_of_a_kink_promise_nothing():
    points = np.array([[0.0], [-1e-9], [1e-9]])
    slopes = np.array([[1.0], [-2.0], [1.0]])
    assert _predict_bundle_decrease(points, np.array([0, 2e-9, 1e-9]), slopes) < 1e-12
    # On a plain slope of 1, a step of 1 promises a half under a unit Hessian.
    assert _predict_bundle_decrease(points, points[:, 0], np.ones((3, 1))) == pytest.approx(0.5)


@pytest.mark.parametrize("method", ["pooled", "spectral"])
def test_newtons_cap_is_reported(method, monkeypatch):
    monkeypatch.setattr(rlmtl, "NEWTON_STEPS", 1)
    with pytest.warns(ConvergenceWarning, match="change of a linear predictor"):
        sr.MultiTaskRegressor(0, method=method, family="poisson").fit(TABLE, COUNTS)


def test_transfer_reports_its_loops(monkeypatch):
    model = sr.MultiTaskRegressor(0, method="rlmtl", rank=1, correction_penalty=0.5).fit(TABLE, Y)
    monkeypatch.setattr(step2, "_STEPS", 1)
    with pytest.warns(ConvergenceWarning, match="Step 2"):
        model.transfer(np.column_stack([TASK + 10, X]), Y)


def test_the_refit_of_trace_regression_reports_its_cap(monkeypatch):
    problem = sr.datasets.sensing(0, d=6, r=1, n=150)
    settle = trace.TraceModel._solve_fixed_rank
    monkeypatch.setattr(
        trace.TraceModel, "_solve_fixed_rank", lambda *given: settle(*given[:3], 1e-12, 5)
    )
    with pytest.warns(ConvergenceWarning, match="gradient in the refit"):
        sr.TraceRegressor().fit(problem.X, problem.y)
