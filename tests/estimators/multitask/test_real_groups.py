"""What real grouped tables bring: confounded levels, weights, rare events, skew and tiny tasks."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from steadyrank import MultiTaskClassifier, MultiTaskRegressor


def make_panel(tasks, rows, seed=0):
    """A generator, each row's task, a value for its task, and a value of its own."""
    rng, task = np.random.default_rng(seed), np.arange(tasks).repeat(rows)
    return rng, task, rng.standard_normal(tasks)[task], rng.standard_normal(len(task))


def test_the_slope_within_tasks_is_found_when_it_opposes_the_slope_between_them():
    rng, task, level, own = make_panel(150, 6)
    y = 4 * level - own + 0.3 * rng.standard_normal(len(task))
    model = MultiTaskRegressor(0).fit(np.column_stack([task, 5 * level + own]), y)
    assert model.coef_.mean() == pytest.approx(-1, abs=0.05)


def test_a_time_stamp_that_varies_far_more_between_tasks_keeps_its_slope():
    rng, task, start, own = make_panel(80, 10)
    y = rng.standard_normal(80)[task] + 2 * own + 0.3 * rng.standard_normal(len(task))
    model = MultiTaskRegressor(0).fit(np.column_stack([task, 1.7e9 + 1e6 * start + 60 * own]), y)
    assert 60 * model.coef_.mean() == pytest.approx(2, abs=0.05)


def test_one_gross_row_does_not_buy_a_small_task_wild_slopes():
    rng, task, level, _ = make_panel(200, 4)
    X, new = rng.standard_normal((2, 800, 3))
    y = level + X.sum(axis=1) + 0.3 * rng.standard_normal(800)
    y[::40] += 40
    model = MultiTaskRegressor(0).fit(np.column_stack([task, X]), y)
    errors = model.predict(np.column_stack([task, new])) - level - new.sum(axis=1)
    assert np.abs(errors).max() < 1


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_a_common_factor_on_the_weights_changes_nothing(family):
    rng, task, level, x = make_panel(20, 15)
    y = rng.poisson(np.exp(0.3 * level + 0.4 * x)).clip(0, 1 if family == "binomial" else 99)
    X, weights = np.column_stack([task, x]), rng.integers(1, 4, 300)
    model = MultiTaskRegressor(0, family=family)
    found = [model.fit(X, y, k * weights).predict(X) for k in (1, 0.003, 10, 11, 4000)]
    np.testing.assert_allclose(found[1:], found[:1] * 4, atol=1e-6)


def test_a_bootstrap_sample_fits_nearly_as_well_as_its_rows():
    rng, task, level, _ = make_panel(60, 8)
    X = np.column_stack([task, rng.standard_normal((480, 3))])
    mean = level + X[:, 1:].sum(axis=1)
    y, drawn = mean + rng.standard_normal(480), rng.integers(0, 480, 480)
    kept = np.unique(drawn)
    errors = [
        np.std(MultiTaskRegressor(0).fit(X[rows], y[rows]).predict(X[kept]) - mean[kept])
        for rows in (drawn, kept)
    ]
    assert errors[0] < 1.2 * errors[1]


def test_successes_and_failures_with_their_counts_as_weights():
    rng, task, level, x = make_panel(30, 4)
    successes = rng.binomial(40, expit(0.5 * level - x))
    X, y = np.tile(np.column_stack([task, x]), (2, 1)), np.arange(240) < 120
    model = MultiTaskClassifier(0).fit(X, y, np.append(successes, 40 - successes))
    assert model.coef_.mean() == pytest.approx(-1, abs=0.1)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_rare_events_add_up(family):
    rng, task, level, x = make_panel(400, 5)
    y = rng.poisson(np.exp(1.3 * level + 0.3 * x - 4)).clip(0, 1 if family == "binomial" else 99)
    X = np.column_stack([task, x])
    model = MultiTaskRegressor(0, family=family).fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.02)


def test_each_end_of_an_interval_is_missed_equally_often_under_skew():
    rng, task, level, x = make_panel(60, 80)
    y, X = np.exp(0.2 * level + 0.2 * x + 0.7 * rng.standard_normal(4800)), np.c_[task, x]
    low, high = MultiTaskRegressor(0).fit(X[::2], y[::2]).predict_interval(X[1::2], level=0.9).T
    assert low.min() >= 0
    assert np.mean(y[1::2] < low) == pytest.approx(0.05, abs=0.02)
    assert np.mean(y[1::2] > high) == pytest.approx(0.05, abs=0.02)


def test_several_classes_are_multinomial():
    rng, task, *_ = make_panel(10, 200)
    X = rng.standard_normal((2000, 3))
    probabilities = softmax(X @ rng.normal(0, 2.5, (3, 5)), axis=1)
    y, table = (probabilities.cumsum(axis=1) < rng.random((2000, 1))).sum(axis=1), np.c_[task, X]
    ours = MultiTaskClassifier(0).fit(table[::2], y[::2]).predict_proba(table[1::2])
    theirs = LogisticRegression(alpha=0.1).fit(X[::2], y[::2]).predict_proba(X[1::2])
    assert log_loss(y[1::2], ours) < 1.02 * log_loss(y[1::2], theirs)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("rows", "features"), [(12, 30), (20, 2), (100, 4)])
def test_separable_and_meaningless_classes_converge(classes, rows, features):
    X, y = make_blobs(rows, features, centers=classes, cluster_std=0.3, random_state=0)
    assert MultiTaskClassifier().fit(X, y).score(X, y) == 1
    assert MultiTaskClassifier().fit(X, np.arange(rows) % classes).n_iter_ < 100


def test_the_slopes_of_a_one_row_task_do_not_spell_out_its_row():
    rng, task, *_ = make_panel(60, 20)
    task = np.append(task, [60, 61])
    X = rng.standard_normal((1202, 5))
    y = np.vecdot(X, rng.standard_normal((62, 5))[task]) + 0.3 * rng.standard_normal(1202)
    coef = MultiTaskRegressor(0).fit(np.column_stack([task, X]), y).coef_
    np.testing.assert_array_equal(coef[60], coef[61])


def test_a_transfer_that_stops_early_warns():
    _, task, level, x = make_panel(20, 20)
    X, y = np.column_stack([task, x]), level + x + np.sin(np.arange(400))
    model = MultiTaskRegressor(0).fit(X[20:], y[20:]).set_params(max_iter=1)
    with pytest.warns(ConvergenceWarning, match="stopped after 1 iterations"):
        model.transfer(X[:20], y[:20])


def test_intervals_do_not_collapse_when_each_task_meets_each_condition_once():
    rng, task, level, own = make_panel(150, 6)
    condition = np.arange(900) % 6
    X = {"task": task, "condition": condition.astype(str)}
    y, train = 3 * level + condition + own * (0.1 + condition**2 / 20), rng.random(900) < 0.6
    train[6 * np.arange(150) + rng.integers(6, size=150)] = True
    old, new = ({name: x[rows] for name, x in X.items()} for rows in (train, ~train))
    low, high = MultiTaskRegressor("task").fit(old, y[train]).predict_interval(new, level=0.9).T
    assert np.mean((low < y[~train]) & (y[~train] < high)) > 0.75


@pytest.mark.parametrize("row_count", [3, 5, 8])
def test_intervals_cover_in_tasks_with_about_as_many_rows_as_features(row_count):
    rng = np.random.default_rng(0)
    short = 50 + np.arange(300 * row_count + 6000) % 300
    task = np.append(np.arange(1500) % 50, short)
    X = np.column_stack([task, rng.normal(size=(len(task), 5))])
    y = np.vecdot(X[:, 1:], rng.normal(size=(350, 5))[task]) + rng.normal(size=350)[task]
    y += 0.3 * rng.normal(size=len(task))
    low, high = MultiTaskRegressor(0).fit(X[:-6000], y[:-6000]).predict_interval(X[-6000:]).T
    assert 0.87 < np.mean((low < y[-6000:]) & (y[-6000:] < high)) < 0.95
