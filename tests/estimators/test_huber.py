"""What the default RobustLasso and TraceRegressor both promise."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from steadyrank import RobustLasso, TraceRegressor, datasets, load


class Lasso:
    model = RobustLasso

    @staticmethod
    def make_problem(seed=0, **options):
        return datasets.sparse(seed, **{"n": 300, "p": 400, "s": 6, **options})


class Trace:
    model = TraceRegressor

    @staticmethod
    def make_problem(seed=0, **options):
        return datasets.sensing(seed, **{"d": 10, "r": 2, "n": 500, **options})


@pytest.fixture(params=[Lasso, Trace])
def kind(request):
    return request.param


def compute_signal(problem):
    return np.tensordot(problem.X, problem.truth, problem.truth.ndim)


@parametrize_with_checks([RobustLasso(), TraceRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("attack", "share", "limit"),
    [
        ("gross", 0, 1.15),
        ("gross", 0.25, 1.5),
        *((a, 0.1, 1.25) for a in datasets.ATTACKS),
    ],
)
def test_error_is_near_the_oracles(kind, attack, share, limit):
    # A decoy's errors are as small as a heavy tail's, so the result varies much more with the seed.
    seeds = range(20 if attack == "decoy" else 5)
    problems = [kind.make_problem(seed, attack=attack, share=share) for seed in seeds]
    errors = [p.error(kind.model().fit(p.X, p.y).coef_) / p.oracle_error for p in problems]
    assert np.mean(errors) < limit


@pytest.mark.parametrize("attack", ["flip", "shift"])
def test_many_weak_directions_and_few_rows(attack):
    for model, problem in [
        (RobustLasso(), datasets.sparse(0, 400, 1000, 25, attack=attack)),
        (RobustLasso(), datasets.sparse(0, 200, 50, 50, attack=attack)),
        (TraceRegressor(), datasets.sensing(0, 16, 5, 700, attack=attack)),
    ]:
        assert problem.error(model.fit(problem.X, problem.y).coef_) < 1.25 * problem.oracle_error


def test_outliers_are_flagged_and_sized(kind):
    problem = kind.make_problem()
    model = kind.model().fit(problem.X, problem.y)
    assert model.outliers_[~problem.clean].all()
    assert model.outliers_[problem.clean].mean() < 0.01
    assert not model.corruption_[~model.outliers_].any()
    added = (problem.y - compute_signal(problem))[~problem.clean]
    np.testing.assert_allclose(model.corruption_[~problem.clean], added, atol=1.5)
    noise = (problem.y - compute_signal(problem))[problem.clean]
    assert model.scale_ == pytest.approx(np.median(np.abs(noise)) / 0.6745, rel=0.15)
    assert model.delta_ == pytest.approx(1.345 * model.scale_, rel=0.1)
    assert model.validation_.chosen == model.alpha_
    assert model.dual_gap_ <= model.tol


def test_size_of_outliers_does_not_matter(kind):
    problem = kind.make_problem(share=0)
    hit = np.arange(len(problem.y)) % 10 == 0
    fits = [kind.model().fit(problem.X, problem.y + size * hit) for size in (10, 1e3, 1e12, 1e300)]
    errors = [problem.error(fit.coef_) for fit in fits]
    assert max(errors) < 1.05 * min(errors)


@pytest.mark.parametrize("freedom", [1, 1.5])
def test_heavy_tails(kind, freedom):
    errors = []
    for seed in range(5):
        problem = kind.make_problem(seed, share=0)
        y = compute_signal(problem) + np.random.default_rng(9 + seed).standard_t(
            freedom, len(problem.y)
        )
        errors.append(problem.error(kind.model().fit(problem.X, y).coef_) / problem.oracle_error)
    # The oracle has normal noise. Under Cauchy noise the best possible is √2 times its error.
    assert np.mean(errors) < 3


def test_a_skewed_tail_is_not_trimmed(kind):
    problem = kind.make_problem(share=0, n=2000)
    noise = 2 * np.random.default_rng(1).exponential(size=2000)
    model = kind.model().fit(problem.X, compute_signal(problem) + noise)
    assert model.intercept_ == pytest.approx(noise.mean(), abs=0.06)
    assert model.outliers_.mean() < 0.005


@pytest.mark.parametrize("outliers", [0, 30])
def test_noise_free_data(kind, outliers):
    problem = kind.make_problem()
    hit = np.arange(len(problem.y)) < outliers
    model = kind.model().fit(problem.X, compute_signal(problem) + 5 + 3 * hit)
    np.testing.assert_allclose(model.coef_, problem.truth, atol=1e-6)
    np.testing.assert_array_equal(model.outliers_, hit)


@pytest.mark.parametrize("rate", [0.03, 0.5])
def test_binary_response_has_no_outliers(kind, rate):
    problem = kind.make_problem(share=0)
    y = problem.y > np.quantile(problem.y, 1 - rate)
    model = kind.model().fit(problem.X, y)
    assert not model.outliers_.any()
    assert model.predict(problem.X).mean() == pytest.approx(y.mean())


@pytest.mark.parametrize(
    ("y_unit", "y_shift", "x_unit", "x_shift"),
    [(1e-8, 0, 1e8, 0), (1e8, 0, 1e-8, 0), (1, 1e8, 1, 0), (1, 0, 1, 1e8), (1e-100, 0, 1e60, 0)],
)
def test_units_do_not_matter(kind, y_unit, y_shift, x_unit, x_shift):
    problem = kind.make_problem()
    plain = kind.model().fit(problem.X, problem.y)
    X = problem.X * x_unit + x_shift
    moved = kind.model().fit(X, problem.y * y_unit + y_shift)
    np.testing.assert_allclose(moved.coef_ * x_unit / y_unit, plain.coef_, atol=1e-5)
    np.testing.assert_allclose(
        (moved.predict(X) - y_shift) / y_unit, plain.predict(problem.X), atol=1e-4
    )
    np.testing.assert_array_equal(moved.outliers_, plain.outliers_)


@pytest.mark.parametrize("options", [{}, {"debias": False}, {"alpha": 0.2}])
def test_weights_equal_repeated_rows_in_any_order(kind, options):
    problem, rng = kind.make_problem(), np.random.default_rng(0)
    weights = rng.integers(0, 4, len(problem.y))
    rows = rng.permutation(np.repeat(np.arange(len(weights)), weights))
    weighted = kind.model(**options).fit(problem.X, problem.y, 0.01 * weights)
    repeated = kind.model(**options).fit(problem.X[rows], problem.y[rows])
    np.testing.assert_allclose(weighted.coef_, repeated.coef_, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"debias": False}, 6),
        ({"alpha": 0.25}, 1.5),
        ({"alpha": 0.25, "delta": 1.345}, 1.5),
        ({"delta": 2.0}, 1.3),
        ({"fit_intercept": False}, 1.3),
        ({"n_folds": 3, "random_state": None}, 1.5),
    ],
)
def test_partly_given_settings(kind, options, limit):
    problem = kind.make_problem()
    model = kind.model(**options).fit(problem.X, problem.y)
    assert problem.error(model.coef_) < limit * problem.oracle_error
    assert model.alpha_ == options.get("alpha", model.alpha_)
    assert model.delta_ == options.get("delta", model.delta_)
    assert (model.intercept_ != 0) == options.get("fit_intercept", True)


def test_tuned_convex_fit_is_the_fit_at_its_settings(kind):
    problem = kind.make_problem()
    tuned = kind.model(debias=False).fit(problem.X, problem.y)
    given = kind.model(tuned.alpha_, delta=tuned.delta_, debias=False).fit(problem.X, problem.y)
    np.testing.assert_allclose(tuned.coef_, given.coef_, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"debias": False}, {"alpha": 0.1}])
@pytest.mark.parametrize("rows", [1, 2, 3, 5, 10, 40])
def test_constant_response_constant_features_and_few_rows(kind, rows, options):
    problem = kind.make_problem()
    X, y = problem.X[:rows], problem.y[:rows]
    constant = kind.model(**options).fit(X, np.full(rows, 0.1))
    np.testing.assert_allclose(constant.predict(problem.X), 0.1)
    assert not constant.outliers_.any()
    blind = kind.model(**options).fit(np.full_like(X, 0.1), y)
    assert not blind.coef_.any()
    assert y.min() - 1e-9 <= blind.intercept_ <= y.max() + 1e-9
    assert np.abs(kind.model(**options).fit(X, y).predict(X)).max() < 10 * np.abs(y).max()


def test_inputs_are_untouched_and_results_repeat(kind, tmp_path):
    problem = kind.make_problem()
    problem.X.flags.writeable = problem.y.flags.writeable = False
    first, second = (kind.model().fit(problem.X, problem.y) for _ in range(2))
    np.testing.assert_array_equal(first.coef_, second.coef_)
    first.save(tmp_path / "model")
    np.testing.assert_array_equal(
        load(tmp_path / "model").predict(problem.X), first.predict(problem.X)
    )


def test_stopping_early_warns(kind):
    problem = kind.make_problem()
    with pytest.warns(ConvergenceWarning, match="relative duality gap of .*1e-09 was requested"):
        model = kind.model(0.01, delta=1, debias=False, max_iter=1, tol=1e-9).fit(
            problem.X, problem.y
        )
    assert model.dual_gap_ > 1e-9


@pytest.mark.parametrize(
    "options",
    [{"alpha": -1}, {"delta": 0}, {"n_folds": 1}, {"tol": -1}, {"max_iter": 0}, {"debias": "no"}],
)
def test_bad_settings_are_named(kind, options):
    problem = kind.make_problem()
    with pytest.raises(ValueError, match=next(iter(options))):
        kind.model(**options).fit(problem.X, problem.y)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "overflow")]
)
def test_unusable_features_are_refused(kind, value, message):
    problem = kind.make_problem()
    problem.X[3, 2] = value
    with pytest.raises(ValueError, match=message):
        kind.model(debias=bool(np.isinf(value))).fit(problem.X, problem.y)
