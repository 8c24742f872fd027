from math import e, log, sqrt

import numpy as np
import pytest

from steadyrank import TraceRegressor, datasets, theory


def test_theorem_2_1_by_hand():
    # With ε = e⁻⁴ the confidence term is 3/√n.
    delta, alpha = theory.trace_tuning(400, (10, 15), 4, 0, 0.5, failure=e**-4, constant=2)
    assert delta == 36
    assert alpha == pytest.approx(2 * 36 * (0.25 + 3 / 20 / 2))


def test_theorem_2_2_by_hand():
    rule = theory.lasso_tuning(
        100, 90, 9, 10, 1.0, failure=e**-4, subgaussian=2, feature_scale=3, condition=5
    )
    assert rule.delta == 72 * 16
    rate = 3 * sqrt(log(10)) / 10 + (0.3 + 0.1 * sqrt(log(10))) / 15
    assert rule.alpha == pytest.approx(rule.delta * 2 * rate)


@pytest.mark.parametrize(
    ("rule", "delta"),
    [(theory.completion_tuning, 2 * 0.5 * 2), (theory.subweibull_completion_tuning, sqrt(log(8)))],
)
def test_completion_rules_match_the_papers_symbols(rule, delta):
    n, d, r, o = 80_000, 100, 2, 10_000
    found = rule(n, (50, 200), r, o, 0.5, failure=0.01)
    lambda_o, logs = delta / sqrt(n), log(d) + log(100)
    rate = 0.5 * sqrt(r * d * logs / n) + lambda_o * sqrt(r) * d * logs / sqrt(n)
    rate += sqrt(lambda_o * sqrt(n) * o / n)
    assert found == pytest.approx((delta, rate / sqrt(r) / d))


def test_a_rule_with_a_practical_delta_recovers_the_matrix():
    problem = datasets.sensing(0, d=10, r=2, n=800)
    delta, alpha = theory.trace_tuning(
        800, (10, 10), 2, 80, 1.0, delta_constant=1.345, constant=0.5
    )
    model = TraceRegressor(alpha, delta=delta, debias=False).fit(problem.X, problem.y)
    assert problem.error(model.coef_) < 0.25 * np.linalg.norm(problem.truth)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.lasso_tuning(10, 5, 6, 0, 1), "sparsity"),
        (lambda: theory.lasso_tuning(10, 5, 2, 10, 1), "outliers"),
        (lambda: theory.trace_tuning(10, (5, 5), 0, 0, 1), "rank"),
        (lambda: theory.trace_tuning(10, (5, 5), 1, 0, 1, failure=0.2), "failure"),
        (lambda: theory.completion_tuning(100, (5, 5), 1, 0, 1, moment=1), "moment"),
        (lambda: theory.subweibull_completion_tuning(5, (5, 5), 1, 0, 1), "observations"),
    ],
)
def test_values_outside_a_theorem_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
