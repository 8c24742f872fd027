"""How a model predicts rows that it was not shown, beside simpler ways."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import kl_div
from sklearn.base import clone

from steadyrank.cli.jobs.samples import take_rows
from steadyrank.cli.terminal import capture_warnings, print_message
from steadyrank.core.progress import track_stage
from steadyrank.core.scale import compute_median
from steadyrank.core.types import Array
from steadyrank.estimators.display.summary import Fact, Listing
from steadyrank.estimators.display.text import format_value
from steadyrank.estimators.inputs.labels import UnseenLabelWarning

HELD_OUT_SHARE = 0.2
_TINY = 1e-15

# From training X and y to a fitted model, or straight to predictions for the X given third.
# Where rows have weights, it also gets `sample_weight`.
type Rival = Callable[..., Any]


@dataclass(frozen=True)
class Comparison:
    """The table of errors, whose note is the conclusion, and the figures that it quotes."""

    listing: Listing
    facts: list[Fact]


def build_refit_predictor(model: Any, **changes: Any) -> Rival:
    """Return the predictor that fits `model` again, with some settings changed."""
    return lambda X, y, _, **weights: clone(model).set_params(**changes).fit(X, y, **weights)


def predict_mean_response(X: Any, y: Array, new: Any, sample_weight: Array | None = None) -> Array:
    """Return the predictor that ignores X."""
    return np.array(np.average(y, weights=sample_weight))


def split_randomly(count: int) -> tuple[Array, Array]:
    """Training and held-out rows, the same ones each time."""
    order = np.random.default_rng(0).permutation(count)
    cut = int(HELD_OUT_SHARE * count)
    return np.sort(order[cut:]), np.sort(order[:cut])


def select_measure(model: Any) -> str:
    """The measure that is least for the true mean, or the true probabilities, of the response."""
    if hasattr(model, "classes_"):
        return "log_loss"
    return "deviance" if getattr(model, "family", None) in ("poisson", "binomial") else "rmse"


def compare_predictors(
    predictors: Mapping[str, Rival],
    X: Any,
    y: Array,
    flagged: Array,
    split: Callable[[], tuple[Array, Array]],
    units: str = "rows",
    *,
    measure: str = "rmse",
    totals: bool = True,
    weights: Array | None = None,
    trials: Array | None = None,
) -> Comparison | None:
    """Score each predictor on one split; the first is ours. None if the data are too few to split.

    `flagged` marks the rows that the fit on all of them found to be outliers. With `trials`,
    the deviance is the binomial one.
    """
    classes = np.unique(y) if measure == "log_loss" else None
    try:
        train, test = split()
        if weights is not None:
            test = test[weights[test] > 0]
            predictors = {
                k: partial(x, sample_weight=weights[train]) for k, x in predictors.items()
            }
        if not len(test):
            raise ValueError(f"There are too few {units}.")
        known, new = (take_rows(X, train), y[train]), take_rows(X, test)
        with track_stage("scoring held-out data"):
            predictions = {
                name: _predict_means(name, predictor, known, new, classes)
                for name, predictor in predictors.items()
            }
    except ValueError as error:
        print_message("note", f"No held-out comparison was possible. {error}")
        return None
    observed = y[test] if classes is None else y[test, None] == classes
    predictions = {name: np.broadcast_to(p, observed.shape) for name, p in predictions.items()}
    inliers = ~flagged[test]
    weights = np.ones(len(test)) if weights is None else weights[test] / weights[test].mean()
    losses = {name: _compute_losses(measure, observed, p) for name, p in predictions.items()}
    if trials is not None:
        for name, p in predictions.items():
            losses[name] += _compute_losses(measure, trials[test] - observed, trials[test] - p)
    losses = {name: weights * each for name, each in losses.items()}
    usual = weights[inliers].mean() if inliers.any() else 1.0
    kept = {name: each[inliers] / usual for name, each in losses.items()}

    words, better = _describe_result(measure, losses, f"all {len(test):,} held-out {units}")
    if inliers.any() and not inliers.all():
        more, better_on_inliers = _describe_result(
            measure, kept, f"the {inliers.sum():,} that it believes"
        )
        words += f" {more}"
        if better and not better_on_inliers:
            words += " If the flagged values are real, give --no-robust."
        better = better or better_on_inliers
    facts = [Fact("better_baseline", "Better baseline", better)] if better else []
    if totals:
        seen, expected = ((weights * x.T).T for x in (observed, next(iter(predictions.values()))))
        more, figures = _describe_totals(seen, expected, inliers, classes)
        words, facts = f"{words} {more}", facts + figures
    columns: dict[str, Any] = {
        "model": list(predictors),
        measure: [_average_losses(measure, each) for each in losses.values()],
        f"believed_{measure}": [_average_losses(measure, each) for each in kept.values()],
        **_compute_further_errors(observed, list(predictions.values()), weights),
    }
    title = f"Error on {len(test):,} held-out {units}"
    return Comparison(Listing("held_out", title, words, columns), facts)


def _predict_means(
    name: str, predictor: Rival, known: tuple[Any, Array], new: Any, classes: Array | None
) -> Array:
    """Means, or a probability for each of the `classes`."""
    with capture_warnings(f"In the held-out comparison, for {name}"):
        # The split itself takes rare labels away, which says nothing about the user's data.
        warnings.simplefilter("ignore", UnseenLabelWarning)
        outcome = predictor(*known, new)
        if isinstance(outcome, np.ndarray):
            return outcome
        return (
            outcome.predict(new)
            if classes is None
            else predict_probabilities(outcome, new, classes)
        )


def predict_probabilities(model: Any, X: Any, classes: Array) -> Array:
    """Return a probability for each of the `classes`, of which the model may know only some."""
    return model.predict_proba(X) @ (model.classes_[:, None] == classes)


def _compute_losses(measure: str, observed: Array, predicted: Array) -> Array:
    if measure == "log_loss":
        return -np.log(np.maximum(predicted[observed], _TINY))
    if measure == "deviance":
        return 2 * kl_div(observed, np.maximum(predicted, _TINY))
    return (observed - predicted) ** 2


def _average_losses(measure: str, losses: Array) -> float:
    mean = float(losses.mean()) if len(losses) else np.nan
    return mean**0.5 if measure == "rmse" else mean


def _compute_further_errors(
    observed: Array, predictions: list[Array], weights: Array
) -> dict[str, list[float]]:
    """Figures that are easy to interpret, but not compared: a biased model can score best
    on them.
    """
    if observed.ndim == 2:
        truth = observed.argmax(axis=1)
        return {
            "error_rate": [
                float(np.mean(weights * (p.argmax(axis=1) != truth))) for p in predictions
            ]
        }
    misses = [np.abs(observed - p) for p in predictions]
    return {
        "rmse": [_average_losses("rmse", weights * each**2) for each in misses],
        "median_error": [compute_median(each, weights) for each in misses],
    }


def _describe_result(
    measure: str, losses: Mapping[str, Array], rows: str
) -> tuple[str, str | None]:
    """A sentence about these `rows`, and the baseline that is clearly better on them, if any."""
    model, *baselines = losses
    best = min(baselines, key=lambda name: losses[name].mean())
    ours, theirs = _average_losses(measure, losses[model]), _average_losses(measure, losses[best])
    gains = losses[best] - losses[model]
    clear = abs(gains.mean()) > 2 * gains.std() / len(gains) ** 0.5 and len(gains) > 1
    word = "RMSE" if measure == "rmse" else measure.replace("_", " ")
    start = f"On {rows}, the model's {word} is {format_value(ours)}"
    other = f"({best}, {format_value(theirs)})"
    if abs(ours - theirs) <= 0.01 * theirs:
        return f"{start}, the same as the best baseline's {other}.", None
    if not clear:
        side = "below" if ours < theirs else "above"
        return f"{start}, {side} the best baseline's {other}, but that could be chance.", None
    if ours < theirs:
        return f"{start}, {1 - ours / theirs:.0%} below the best baseline's {other}.", None
    return f"{start}, and a baseline is better {other}.", best


def _describe_totals(
    observed: Array, predicted: Array, inliers: Array, classes: Array | None
) -> tuple[str, list[Fact]]:
    """The model's total beside the observed one. Of classes, for the one that is furthest off."""
    subject = "Its predictions add up"
    if classes is not None:
        k = 1 if len(classes) == 2 else np.abs((predicted - observed).sum(axis=0)).argmax()
        observed, predicted = observed[:, k], predicted[:, k]
        subject = f"Its probabilities of {format_value(classes[k], 40)!r} add up"

    def describe_total(rows: Array | slice) -> str:
        ours, theirs = float(predicted[rows].sum()), float(observed[rows].sum())
        # A share of a total in which signs cancel would mean nothing.
        share = f" ({ours / theirs - 1:+.1%})" if theirs > 0 <= observed[rows].min() else ""
        return f"{format_value(ours)} against {format_value(theirs)} observed{share}"

    words = f"{subject} to {describe_total(slice(None))}"
    if inliers.any() and not inliers.all():
        words += f"; on the unflagged ones, to {describe_total(inliers)}"
    return f"{words}.", [
        Fact("held_out_observed_total", "Held-out total, observed", float(observed.sum())),
        Fact("held_out_predicted_total", "Held-out total, predicted", float(predicted.sum())),
    ]
