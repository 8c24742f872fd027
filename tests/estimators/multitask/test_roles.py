"""Exposure, trials, offset and further groups, each against an equivalent model without it."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy.special import expit
from sklearn.linear_model import PoissonRegressor

import steadyrank
from steadyrank import MultiTaskClassifier, MultiTaskRegressor, UnseenLabelWarning

ROLES = {
    "exposure": {"family": "poisson", "exposure": "n"},
    "trials": {"family": "binomial", "trials": "n"},
    "offset": {"offset": "n"},
    "other_groups": {"other_groups": ["n"]},
}
each_role = pytest.mark.parametrize("role", ROLES)


def make_table(role, rows=600, seed=0):
    """X, y and its true mean. The column n has the role. Every seed has the same 20 tasks."""
    rng, own = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(3, 40))
    task, x, n = np.arange(rows) % 20, rng.normal(size=rows), rng.integers(1, 40, rows)
    eta = 0.5 * own[0, task] + (0.5 + 0.2 * own[1, task]) * x
    if role == "exposure":
        y = rng.poisson(mean := n * np.exp(eta))
    elif role == "trials":
        y, mean = rng.binomial(n, expit(eta)), n * expit(eta)
    else:
        y = rng.normal(mean := eta + (n if role == "offset" else own[2, n]), 0.5)
    return pd.DataFrame({"task": task, "x": x, "n": n}), y, mean


def fit_role(role, **settings):
    return MultiTaskRegressor("task", **ROLES[role], **settings).fit(*make_table(role)[:2])


def test_an_exposure_is_the_offset_of_its_logarithm_in_any_unit():
    (X, y, _), model = make_table("exposure"), fit_role("exposure")
    logged = X.assign(n=np.log(X["n"]))
    other = MultiTaskRegressor("task", family="poisson", offset="n").fit(logged, y)
    np.testing.assert_allclose(other.predict(logged), model.predict(X), rtol=1e-6)
    seconds = X.assign(n=3e7 * X["n"])
    other = MultiTaskRegressor("task", **ROLES["exposure"]).fit(seconds, y)
    np.testing.assert_allclose(other.predict(seconds), model.predict(X), rtol=0.01)


def test_a_pooled_fit_with_an_exposure_is_the_weighted_fit_of_the_rates():
    X, y, _ = make_table("exposure")
    design = pd.get_dummies(X[["x", "task"]], columns=["task"])
    rates = PoissonRegressor(alpha=0, fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    expected = X["n"] * rates.fit(design, y / X["n"], X["n"]).predict(design)
    found = fit_role("exposure", method="pooled", robust=False).predict(X)
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_an_offset_is_taken_from_the_response():
    (X, y, _), model = make_table("offset"), fit_role("offset")
    other = MultiTaskRegressor("task").fit(X[["task", "x"]], y - X["n"])
    np.testing.assert_allclose(
        model.predict(X), other.predict(X[["task", "x"]]) + X["n"], atol=0.01
    )
    np.testing.assert_allclose(model.effects_table(), other.effects_table(), atol=0.005)


def test_trials_are_one_row_for_each_trial():
    X, y, _ = make_table("trials")
    single = X.loc[X.index.repeat(X["n"]), ["task", "x"]]
    outcomes = single.groupby(level=0).cumcount() < y.repeat(X["n"])
    other, model = MultiTaskClassifier("task").fit(single, outcomes), fit_role("trials")
    probabilities = other.predict_proba(X[["task", "x"]])[:, 1]
    np.testing.assert_allclose(model.predict(X) / X["n"], probabilities, atol=0.02)
    actual, expected = model.effects_table(), other.effects_table()
    columns = ["estimate", "std_error", "p_value", "between_sd"]
    np.testing.assert_allclose(actual[columns], expected[columns], atol=0.01)
    np.testing.assert_allclose(actual["df"], expected["df"], rtol=0.01)
    # Only single labels can be flipped, which moves the limit that is further from 0.
    assert actual["lower"].iloc[1] == pytest.approx(expected["lower"].iloc[1], abs=0.01)
    assert 1 < expected["upper"].iloc[1] / actual["upper"].iloc[1] < 1.2


@each_role
def test_predictions_and_intervals_for_new_rows(role):
    model, (X, y, mean) = fit_role(role), make_table(role, 4000, seed=1)
    assert np.mean((model.predict(X) - mean) ** 2) < 0.25 * np.mean((y - mean) ** 2)
    lower, upper = model.predict_interval(X, 0.9).T
    assert 0.87 < np.mean((lower <= y) & (y <= upper)) < 0.97
    assert role != "trials" or (upper <= X["n"]).all()


@each_role
def test_a_saved_model_predicts_and_transfers_alike(role, tmp_path):
    model, (X, y, mean) = fit_role(role), make_table(role, seed=1)
    model.save(tmp_path / "m")
    loaded = steadyrank.load(tmp_path / "m")
    shuffled = X[["n", "x", "task"]]
    np.testing.assert_array_equal(loaded.predict_interval(shuffled), model.predict_interval(X))
    pd.testing.assert_frame_equal(loaded.effects_table(), model.effects_table())
    new = X.assign(task=X["task"] + 20)
    larger = loaded.transfer(new, y)
    np.testing.assert_allclose(larger.predict(new), model.transfer(new, y).predict(new))
    np.testing.assert_array_equal(larger.predict(X), model.predict(X))
    assert np.mean((larger.predict(new) - mean) ** 2) < 0.25 * np.mean((y - mean) ** 2)


def test_a_new_label_of_a_further_group_adds_nothing_but_doubt():
    model, X = fit_role("other_groups"), pd.DataFrame({"task": 0, "x": 0.0, "n": [1, 77]})
    with pytest.warns(UnseenLabelWarning, match="'n'"):
        (_, new), widths = model.predict(X), np.ptp(model.predict_interval(X), axis=1)
    assert new == pytest.approx(model.intercept_[0])
    assert widths[1] > 1.5 * widths[0]


def test_on_dask():
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, scheduler_kwargs=quiet, **local) as cluster,
        Client(cluster),
    ):
        for role, settings in ROLES.items():
            (X, y, _), model = make_table(role), MultiTaskRegressor("task", **settings)
            lazy = dd.from_pandas(X.assign(y=y), npartitions=3)
            model, here = model.fit(lazy[list(X)], lazy["y"]), fit_role(role)
            found = model.predict(lazy[list(X)]).compute()
            np.testing.assert_allclose(found, here.predict(X), rtol=1e-5)
            np.testing.assert_allclose(model.effects_table(), here.effects_table(), atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "value", "words"),
    [
        (ROLES["exposure"], 0, "exposure in column 'n' must be positive"),
        (ROLES["exposure"], -1, "exposure in column 'n' must be positive"),
        (ROLES["exposure"], np.nan, "'n'"),
        (ROLES["trials"], 0.5, "trials in column 'n'"),
        (ROLES["offset"], np.inf, "'n'"),
        (ROLES["exposure"] | {"offset": "n"}, 50, "'n' is given as both exposure and offset"),
        ({"other_groups": ["task"]}, 50, "'task' is given as both task and other_groups"),
        ({"other_groups": [("task",)]}, 50, "'task' is given as both task and other_groups"),
        ({"other_groups": [("n", "n")]}, 50, "needs distinct columns"),
        ({"other_groups": [()]}, 50, "needs distinct columns"),
        ({"other_groups": [("task", "n"), ("n", "task")]}, 50, "twice in other_groups"),
        ({"other_groups": [("task", "n")], "offset": "n"}, 50, "both other_groups and offset"),
        ({"other_groups": [("task", "n")]}, np.nan, "label in column 'n' is missing"),
        ({"common": ["n"], "offset": "n"}, 50, "'n' is given as both offset and common"),
        ({"task": ["task", "n"]}, 50, "other_groups"),
        ({"task": ("task", "n")}, 50, "other_groups"),
        ({"exposure": "n"}, 50, 'family="poisson"'),
        ({"trials": "n"}, 50, 'family="binomial"'),
        ({"other_groups": "n", "method": "pooled"}, 50, 'method="auto"'),
    ],
)
def test_bad_input_is_named(settings, value, words):
    X, y, _ = make_table("trials")
    X["n"] = X["n"].mask(X.index == y.argmax(), value)
    with pytest.raises(ValueError, match=words):
        MultiTaskRegressor(**{"task": "task"} | settings).fit(X, y)


def test_proportions_are_refused_as_successes_but_rounding_errors_are_not():
    (X, y, _), model = make_table("trials"), MultiTaskRegressor("task", **ROLES["trials"])
    with pytest.raises(ValueError, match=r"must be an integer.*trials in column 'n'"):
        model.fit(X, y / X["n"])
    model.fit(X, (y / X["n"]).astype(np.float32) * X["n"])
    np.testing.assert_allclose(model.coef_, fit_role("trials").coef_, atol=1e-4)


def test_predict_checks_the_exposure_too():
    model, X = fit_role("exposure"), make_table("exposure")[0]
    with pytest.raises(ValueError, match="'n' must be positive"):
        model.predict(X.assign(n=0))
    with pytest.raises(ValueError, match="'n'"):
        model.predict(X[["task", "x"]])
