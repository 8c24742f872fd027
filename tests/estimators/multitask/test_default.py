"""The default method: accuracy against a known truth, flags, uncertainty and transfer."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from steadyrank import MultiTaskClassifier, MultiTaskRegressor, datasets
from steadyrank.estimators.inputs.labels import UnseenLabelWarning
from steadyrank.solvers.mixed import sampling

SMALL = {"T": 40, "n": 40, "p": 12, "r": 2}


def build_design(problem):
    return np.column_stack([problem.tasks, problem.X])


def simulate_mixed_model(seed, sizes, features=4, spread=0.3):
    rng = np.random.default_rng(seed)
    coef = 0.5 + spread * rng.standard_normal((len(sizes), features))
    tasks = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.standard_normal((len(tasks), features))
    return rng, np.column_stack([tasks, X]), (X * coef[tasks]).sum(axis=1), coef


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_rank_tasks_and_rows_are_found_at_once():
    problem = datasets.many_tasks(5, **SMALL, bad_tasks=0.1, bad_rows=0.05)
    clean = datasets.many_tasks(5, **SMALL, bad_tasks=0.1)
    model = MultiTaskRegressor(0).fit(build_design(problem), problem.y)
    assert model.rank_ == 2
    assert model.outlier_tasks_.tolist() == [0, 1, 2, 3]
    assert (model.outliers_ != (problem.y != clean.y)).sum() <= 2
    reference = MultiTaskRegressor(0, robust=False).fit(build_design(clean), clean.y)
    assert problem.error(model.coef_) < 1.25 * problem.error(reference.coef_)


def test_clean_data_has_no_flags_and_nearly_the_oracles_error():
    problem = datasets.many_tasks(6, **SMALL)
    model = MultiTaskRegressor(0, fit_intercept=False).fit(build_design(problem), problem.y)
    assert not model.outliers_.any()
    assert not len(model.outlier_tasks_)
    true = np.linalg.svd(problem.coef)[2][:2].T
    rows = [problem.tasks == t for t in range(40)]
    oracle = np.array([true @ np.linalg.lstsq(problem.X[r] @ true, problem.y[r])[0] for r in rows])
    assert compute_rms(model.coef_ - problem.coef) < 1.25 * compute_rms(oracle - problem.coef)


def test_scattered_slopes_get_rank_0_and_the_best_linear_predictor():
    rng, X, eta, coef = simulate_mixed_model(0, [15] * 200)
    y = eta + rng.standard_normal(len(eta))
    model = MultiTaskRegressor(0, fit_intercept=False).fit(X, y)
    blocks = zip(X[:, 1:].reshape(200, 15, 4), y.reshape(200, 15), strict=True)
    best = [
        0.5 + np.linalg.solve(A.T @ A + np.eye(4) / 0.09, A.T @ (b - A.sum(1) / 2))
        for A, b in blocks
    ]
    assert model.rank_ == 0
    assert compute_rms(model.coef_ - coef) < 1.04 * compute_rms(best - coef)


@pytest.mark.parametrize("method", ["auto", "rlmtl", "spectral", "shared", "separate", "pooled"])
def test_the_size_of_wrong_responses_makes_no_difference(method):
    problem, fits = datasets.many_tasks(1, **SMALL), []
    outliers = np.arange(len(problem.y)) % 23 == 0
    for size in (100, 1e300):
        fits.append(
            MultiTaskRegressor(0, method=method).fit(
                build_design(problem), problem.y + size * outliers
            )
        )
        np.testing.assert_array_equal(fits[-1].outliers_, outliers)
    assert compute_rms(fits[0].coef_ - fits[1].coef_) < 0.01


@pytest.mark.parametrize("noise", ["exponential", "lognormal", "rare"])
def test_an_honest_tail_still_counts_towards_the_mean(noise):
    rng, X, eta, _ = simulate_mixed_model(1, [100] * 40, spread=0.1)
    y = {
        "exponential": eta + rng.exponential(size=4000),
        "lognormal": eta + rng.lognormal(size=4000),
        "rare": rng.exponential(size=4000) * (rng.random(4000) < 0.1),
    }[noise]
    assert abs(np.mean(MultiTaskRegressor(0).fit(X, y).predict(X) - y)) < 0.025 * np.std(y)


@pytest.mark.parametrize("share", [0.05, 0.2])
def test_a_constant_offset_of_five_deviations_is_found(share):
    rng, X, eta, _ = simulate_mixed_model(1, [60] * 40, spread=0.1)
    y = 0.3 * eta + rng.standard_normal(len(X))
    y, clean = datasets.corrupt(rng, y, y, share, "shift")
    model = MultiTaskRegressor(0).fit(X, y)
    assert np.mean(model.outliers_ == ~clean) > 0.99
    assert abs(model.intercept_.mean()) < 0.1


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_steps_of_a_grainy_response_are_not_outliers(family):
    rng, X, eta, _ = simulate_mixed_model(1, [150] * 6, spread=0.1)
    y = (
        rng.poisson(np.exp(0.1 * eta + X[:, 0] % 2 - 2))
        if family == "poisson"
        else rng.choice(5, 900, p=[0.05, 0.1, 0.45, 0.25, 0.15])
    )
    assert not MultiTaskRegressor(0, family=family).fit(X, y).outliers_.any()


def test_a_wrong_row_is_not_mistaken_for_an_odd_task():
    rng, X, eta, coef = simulate_mixed_model(3, [8] * 150, features=10, spread=0.01)
    y = eta + 0.05 * rng.standard_normal(len(X))
    y[:80:8] += 3
    model = MultiTaskRegressor(0).fit(X, y)
    assert model.outliers_[:80:8].all()
    assert np.abs(model.coef_ - coef).max() < 0.1


def test_intervals_and_standard_errors_cover():
    problem = datasets.many_tasks(3, T=60, n=80, p=10, r=2, h=0.3, drift="random")
    X, train = build_design(problem), np.arange(4800) % 4 == 0
    model = MultiTaskRegressor(0).fit(X[train], problem.y[train])
    low, high = model.predict_interval(X[~train], level=0.9).T
    assert 0.87 < np.mean((low < problem.y[~train]) & (problem.y[~train] < high)) < 0.93
    assert 0.85 < np.mean(np.abs(model.coef_ - problem.coef) < 1.645 * model.coef_se_) < 0.96


def test_standard_errors_of_intercepts_cover():
    covered = []
    for seed in range(5):
        rng, X, eta, _ = simulate_mixed_model(seed, [15] * 60)
        levels = rng.normal(0, 0.1 * seed, 60)
        y = eta + levels.repeat(15) + rng.standard_normal(900)
        model = MultiTaskRegressor(0).fit(X, y)
        covered.append(np.abs(model.intercept_ - levels) < 1.645 * model.intercept_se_)
    assert 0.82 < np.mean(covered) < 0.96


def test_one_long_task_has_the_standard_errors_of_least_squares():
    rng = np.random.default_rng(0)
    X = rng.normal(3, 2, (2000, 3))
    y = X @ [1, -2, 3] + rng.normal(0, 0.5, 2000)
    model, full = MultiTaskRegressor().fit(X, y), np.column_stack([np.ones(2000), X])
    expected = 0.5 * np.sqrt(np.diag(np.linalg.inv(full.T @ full)))
    np.testing.assert_allclose([*model.intercept_se_, *model.coef_se_[0]], expected, rtol=0.1)


def test_transfer_improves_from_the_population_with_each_row():
    rng, X, eta, _ = simulate_mixed_model(2, [40] * 130, spread=0.6)
    eta += rng.normal(0, 0.5, 130).repeat(40)  # one row identifies only a task's level
    y, new, index = eta + 0.5 * rng.standard_normal(len(eta)), X[:, 0] >= 50, np.arange(len(X)) % 40
    model = MultiTaskRegressor(0).fit(X[~new], y[~new])
    with pytest.warns(UnseenLabelWarning, match="3200 rows"):
        errors = [compute_rms(model.predict(X[new]) - eta[new])]
    with pytest.warns(UnseenLabelWarning):
        low, high = model.predict_interval(X[new]).T
    assert 0.85 < np.mean((low < y[new]) & (y[new] < high)) < 0.95
    for count in (1, 3, 10, 40):
        larger = model.transfer(X[new & (index < count)], y[new & (index < count)])
        errors.append(compute_rms(larger.predict(X[new]) - eta[new]))
        np.testing.assert_array_equal(
            larger.predict_interval(X[~new]), model.predict_interval(X[~new])
        )
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 0.2


def test_transfer_flags_wrong_rows_and_odd_tasks_and_refuses_known_ones():
    problem = datasets.many_tasks(0, **SMALL, bad_tasks=0.03)
    X, y, new = build_design(problem), problem.y.copy(), problem.tasks < 2
    y[45] += 30
    model = MultiTaskRegressor(0).fit(X[~new], y[~new])
    larger = model.transfer(X[new], y[new])
    assert larger.tasks_.tolist() == list(range(40))
    assert (larger.outlier_tasks_.tolist(), np.flatnonzero(larger.outliers_).tolist()) == (
        [0],
        [45],
    )
    with pytest.raises(ValueError, match="task 2 is already in the model"):
        model.transfer(X, y)


@pytest.mark.parametrize(
    "sizes", [[200], [100, 100], [1, 2, 3] * 700, [1] * 500, [1, 1, 2, 900]], ids=len
)
def test_any_number_and_size_of_tasks_is_at_least_as_good_as_pooling(sizes):
    rng, X, eta, _ = simulate_mixed_model(4, sizes)
    y = eta + rng.standard_normal(len(eta))
    pooled = X[:, 1:] @ np.linalg.lstsq(X[:, 1:], y)[0]
    assert (
        compute_rms(MultiTaskRegressor(0).fit(X, y).predict(X) - eta)
        < 1.05 * compute_rms(pooled - eta) + 0.05
    )


def test_a_prior_from_a_sample_of_tasks_is_nearly_as_good(monkeypatch):
    problem = datasets.many_tasks(0, T=600, n=20, p=6, r=2, bad_tasks=0.05, bad_rows=0.03)
    whole = MultiTaskRegressor(0).fit(build_design(problem), problem.y)
    monkeypatch.setattr(sampling, "SAMPLE_TASKS", 200)
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 0)
    sampled = MultiTaskRegressor(0).fit(build_design(problem), problem.y)
    errors = [compute_rms((m.coef_ - problem.coef)[problem.inlier]) for m in (whole, sampled)]
    assert errors[0] != errors[1] < 1.08 * errors[0]
    usual = problem.inlier[problem.tasks]
    assert np.mean((whole.outliers_ == sampled.outliers_)[usual]) > 0.998


def test_overdispersed_counts_keep_their_mean_and_lose_wrong_values():
    rng, X, eta, _ = simulate_mixed_model(5, [80] * 30, features=2, spread=0.15)
    mean = np.exp(1 + eta)
    y = rng.poisson(mean * rng.gamma(3, 1 / 3, len(X))).astype(float)
    clean = MultiTaskRegressor(0, family="poisson").fit(X, y)
    assert clean.outliers_.mean() < 0.002
    assert clean.predict(X).sum() == pytest.approx(y.sum(), rel=0.03)
    low, high = clean.predict_interval(X).T
    assert 0.88 < np.mean((low <= y) & (y <= high)) < 0.98
    y[::50] = 5000
    dirty = MultiTaskRegressor(0, family="poisson").fit(X, y)
    assert dirty.outliers_[::50].all()
    assert compute_rms(np.log(dirty.predict(X) / mean)) < 1.1 * compute_rms(
        np.log(clean.predict(X) / mean)
    )


def test_flipped_labels_lose_their_influence():
    rng, X, eta, coef = simulate_mixed_model(6, [300] * 20, spread=0.1)
    flipped = rng.random(len(X)) < 0.06
    y = (rng.random(len(X)) < expit(5 * eta)) ^ flipped
    robust, plain = (MultiTaskClassifier(0, robust=flag).fit(X, y) for flag in (True, False))
    assert compute_rms(robust.coef_ - 5 * coef) < 0.5 * compute_rms(plain.coef_ - 5 * coef)
    assert flipped[robust.outliers_].mean() > 0.7


def test_three_text_classes():
    rng, X, eta, _ = simulate_mixed_model(7, [80] * 15)
    true = softmax(np.column_stack([2 * eta, -2 * eta, 2 * X[:, 1]]), axis=1)
    y = np.array(["a", "b", "c"])[(true.cumsum(axis=1) < rng.random((len(X), 1))).sum(axis=1)]
    model = MultiTaskClassifier(0).fit(X, y)
    assert model.coef_.shape == model.coef_se_.shape == (15, 3, 4)
    assert np.abs(model.predict_proba(X) - true).mean() < 0.08
    assert np.mean(model.predict(X) == model.classes_[true.argmax(axis=1)]) > 0.88
    assert model.coef_table().loc[(3, "b"), "x1"] == model.coef_[3, 1, 0]


def test_text_columns_are_encoded_and_come_back_labelled():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"day": rng.choice(["mon", "sat", "sun"], 900), "price": rng.random(900)})
    frame["store"] = rng.choice(list("abcdef"), 900)
    y = 3 * (frame.day == "sun") - 2 * frame.price + rng.normal(0, 0.1, 900)
    model = MultiTaskRegressor("store").fit(frame, y)
    table = model.coef_table()
    assert list(table.columns) == ["intercept", "day=sat", "day=sun", "price"]
    np.testing.assert_allclose(table.loc["c"], [0, 0, 3, -2], atol=0.05)
    assert model.coef_table(backend="polars")["store"].to_list() == list("abcdef")
    sundays = frame[frame.day == "sun"][["store", "price", "day"]].astype({"day": "category"})
    np.testing.assert_array_equal(model.predict(sundays), model.predict(frame)[frame.day == "sun"])


def test_the_rank_is_found_beside_tasks_that_drift_far():
    problem = datasets.many_tasks(7, bad_tasks=0.1)
    assert (
        MultiTaskRegressor(0, fit_intercept=False).fit(build_design(problem), problem.y).rank_ == 5
    )
    stores = pd.read_csv(Path(__file__).parents[3] / "examples" / "stores.csv")
    assert MultiTaskRegressor("store").fit(stores.drop(columns="sales"), stores.sales).rank_ == 2


def test_the_rank_is_found_with_more_features_than_a_task_has_rows():
    problem = datasets.many_tasks(0, T=20, n=60, p=120, r=2)
    assert MultiTaskRegressor(0).fit(build_design(problem), problem.y).rank_ == 2


@pytest.mark.parametrize("spread", [0, 1])
def test_many_levels_differ_between_tasks_only_if_they_do(spread):
    rng = np.random.default_rng(0)
    task, level, x = rng.integers(20, size=3000), rng.integers(25, size=3000), rng.normal(size=3000)
    truth = x + (rng.normal(size=25) + spread * rng.normal(size=(20, 25)))[task, level]
    X = pd.DataFrame({"task": task, "x": x, "level": [f"l{k}" for k in level]})
    model = MultiTaskRegressor("task").fit(X, truth + rng.normal(size=3000))
    assert (np.ptp(model.coef_[:, 1:], axis=0).min() > 1e-9) == bool(spread)
    # The errors of the posterior means under the true variances are 0.1 and 0.39.
    assert np.std(model.predict(X) - truth) < (0.13, 0.43)[spread]


@pytest.mark.parametrize("code", [-999, 9999])
def test_codes_that_outnumber_a_small_tasks_honest_rows_are_flagged(code):
    rng = np.random.default_rng(0)
    task, x = np.arange(1200) // 4, rng.normal(size=1200)
    y, outliers = rng.normal(size=300)[task] + x + rng.normal(0, 0.3, 1200), rng.random(1200) < 0.03
    outliers[[0, 1, 4, 5, 6, 8, 9, 10, 11]] = True
    X, y = np.column_stack([task, x]), np.where(outliers, code, y)
    model = MultiTaskRegressor(0).fit(X, y)
    np.testing.assert_array_equal(model.outliers_, outliers)
    assert np.abs(model.intercept_).max() < 4
    again = model.transfer(X[:12] + np.array([300, 0]), y[:12])
    np.testing.assert_array_equal(again.outliers_, outliers[:12])


def test_ordinary_new_tasks_settle_in_a_few_rounds():
    rng = np.random.default_rng(0)
    coef = 0.3 * rng.standard_normal((340, 3)) @ rng.standard_normal((3, 20))
    coef += rng.normal(0, 0.05, coef.shape)
    tasks, features = np.repeat(np.arange(340), 100), rng.standard_normal((34_000, 20))
    y = np.vecdot(features, coef[tasks]) + rng.standard_normal(len(tasks))
    X, old = np.column_stack([tasks, features]), tasks < 300
    model = MultiTaskRegressor(0).fit(X[old], y[old])

    settled = model.set_params(tol=1e-5).transfer(X[~old], y[~old])
    quick = model.set_params(tol=0.02, max_iter=7).transfer(X[~old], y[~old])

    np.testing.assert_allclose(quick.coef_, settled.coef_, atol=2e-3)


def test_intervals_cover_with_fewer_rows_than_slopes():
    rng, covered = np.random.default_rng(0), []
    for _ in range(15):
        coef, tasks = 1 + rng.normal(size=(10, 10)), np.arange(360) % 10
        X = np.column_stack([tasks, rng.normal(size=(360, 10))])
        y = np.vecdot(X[:, 1:], coef[tasks]) + rng.normal(size=10)[tasks] + rng.normal(size=360)
        lower, upper = MultiTaskRegressor(0).fit(X[:60], y[:60]).predict_interval(X[60:], 0.9).T
        covered.append(np.mean((lower < y[60:]) & (y[60:] < upper)))
    assert 0.87 < np.mean(covered) < 0.93


def test_a_task_whose_only_row_has_a_wrong_feature_is_predicted_like_a_new_one():
    rng, tasks = np.random.default_rng(0), np.arange(900) % 150
    sizes = rng.normal(0, 3, 150)
    x = sizes[tasks] + rng.normal(0, 0.3, 900)
    y = 2 * sizes[tasks] + rng.normal(0, 0.1, 150)[tasks] + rng.normal(0, 0.1, 900)
    # The last row has the feature 4 in place of -4.
    X = np.column_stack([np.append(tasks, 150), np.append(x, 4)])
    model = MultiTaskRegressor(0).fit(X, np.append(y, -8))
    assert model.outliers_[-1]
    assert model.predict([[150, -4]]) == pytest.approx(-8, abs=1)
