"""From the settings `curves` and `link` to the solver's options."""

from typing import Any

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.design.features import Features
from steadyrank.estimators.inputs.checks import check_choice

LINKS = ("auto", "identity", "log")


def choose_curves(
    model: Any, features: Features, first: int, product_count: int
) -> tuple[Array | None, bool, str]:
    """Return the columns of the design that may bend, whether to search for interactions, and the
    link. The design has `first` columns before the features, and the declared products after them.

    Those are on the response's own scale, unless the log link is asked for.
    """
    curves, link = model.curves, getattr(model, "link", "auto")
    check_choice(link, "link", LINKS)
    automatic = curves is True or (isinstance(curves, str) and curves == "auto")
    linear = curves is None or (isinstance(curves, bool | np.bool_) and not curves)
    supported, gaussian = model.method_ == "hierarchical" and first, model._is_gaussian()
    if link != "auto" and not gaussian:
        raise ValueError(f'link={link!r} needs family="gaussian". The others have their own link.')
    if not supported and (link == "log" or not (automatic or linear)):
        raise ValueError(
            f'{"link" if link == "log" else "curves"} needs method="auto" with "auto" penalties, '
            "an intercept, and a Gaussian, binomial or Poisson family."
        )
    if link == "auto" and (linear or not supported or not gaussian or product_count):
        link = "identity"
    if linear or not supported:
        return None, False, link
    numeric = ~np.isin(features.list_term_columns(), list(features.categories))
    if not automatic:
        columns = [curves] if isinstance(curves, str | int | np.integer) else curves
        numeric = np.isin(
            features.list_term_columns(), [find_curve_column(features, x) for x in columns]
        )
    return np.pad(numeric, (first, product_count)), automatic, link


def find_curve_column(features: Features, column: Any, setting: str = "curves") -> int:
    """Return the position in the training table of a number or date, by its name or position."""
    position = features.find_feature(column, setting)
    if position in features.categories:
        raise ValueError(
            f"{setting} names the column {column!r}, which holds text. "
            "Only numbers and dates have curves."
        )
    return position
