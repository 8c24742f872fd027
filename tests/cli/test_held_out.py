import warnings
from functools import partial

import numpy as np
import pytest
from sklearn.metrics import mean_poisson_deviance

from steadyrank.cli.jobs.held_out import compare_predictors, predict_mean_response, split_randomly
from steadyrank.cli.terminal import capture_warnings

HELD = split_randomly(2000)[1]


def run_comparison(y, ours, theirs, flagged=None, **options):
    flagged = np.zeros(len(y), bool) if flagged is None else flagged
    predictors = {"ours": ours, "theirs": theirs}
    found = compare_predictors(
        predictors, np.arange(len(y)), y, flagged, partial(split_randomly, len(y)), **options
    )
    return found.listing, {fact.key: fact.value for fact in found.facts}


def build_constant_predictor(value):
    return lambda *_: np.array(float(value))


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [(0, 0.02, "the same as"), (0, 5, "% below"), (5, 0, "a baseline is better (theirs")],
)
def test_the_verdict_claims_no_more_than_the_rows_show(ours, theirs, words):
    y = np.random.default_rng(0).normal(size=2000)
    listing, facts = run_comparison(
        y, build_constant_predictor(ours), build_constant_predictor(theirs)
    )
    assert words in listing.note
    assert ("better_baseline" in facts) == (ours > theirs)
    assert listing.columns["rmse"][0] == pytest.approx(np.linalg.norm(y[HELD] - ours) / 20)


def test_a_model_that_disbelieves_an_honest_tail_is_no_winner():
    y = np.random.default_rng(0).poisson(0.4, 2000).astype(float)
    listing, facts = run_comparison(y, build_constant_predictor(0), predict_mean_response, y > 0)
    assert listing.columns["median_error"][0] == listing.columns["believed_rmse"][0] == 0
    assert facts == {
        "better_baseline": "theirs",
        "held_out_observed_total": y[HELD].sum(),
        "held_out_predicted_total": 0,
    }
    assert "--no-robust" in listing.note
    assert "(-100.0%)" in listing.note


def test_counts_are_judged_by_their_deviance():
    y = np.random.default_rng(0).poisson(0.4, 2000).astype(float)
    listing, _ = run_comparison(
        y, build_constant_predictor(0.3), predict_mean_response, measure="deviance"
    )
    expected = mean_poisson_deviance(y[HELD], np.full(400, 0.3))
    assert listing.columns["deviance"][0] == pytest.approx(expected)


def test_a_rival_never_sees_the_held_out_rows():
    def predict_rows(X, y, new):
        return np.isin(new, X).astype(float)

    assert run_comparison(np.zeros(50), predict_rows, predict_rows)[0].columns["rmse"] == [0, 0]


@pytest.mark.filterwarnings("always")
def test_only_warnings_that_are_news_are_shown(capsys):
    def predict_rows(*_):
        warnings.warn("Stopped at 0.5", stacklevel=1)
        warnings.warn("Something new", stacklevel=1)
        return np.array(0.0)

    with capture_warnings():
        warnings.warn("Stopped at 1e-3", stacklevel=1)
        run_comparison(np.zeros(50), predict_rows, predict_rows)
    assert capsys.readouterr().err.splitlines() == [
        "warning: Stopped at 1e-3",
        "warning: In the held-out comparison, for ours: Something new",
    ]
