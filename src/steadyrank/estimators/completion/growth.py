"""A fitted completer's labels and lines, with new ones added."""

from dataclasses import replace
from typing import Any

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.completion.side_features import Described, read_described
from steadyrank.estimators.inputs import labels
from steadyrank.solvers.completion.model import Margin

SIDES = "row", "column"


def read_side_features(names: Any, *given: Any) -> list[Described | None]:
    """Read `row_features` and `column_features`. `names` are those of X's columns, or None."""
    return [
        x
        if x is None
        else read_described(x, f"{SIDES[s]}_features", None if names is None else names[s])
        for s, x in enumerate(given)
    ]


def get_labels(model: Any, side: int) -> Array:
    return model.column_labels_ if side else model.row_labels_


def add_priors(
    model: Any, side: int, seen: Array, counts: Array, described: Described | None, name: str
) -> None:
    """Give the model a prior for each new label, whether it is `seen` `counts` times or
    described.
    """
    encoder, known = model._encoders[side], get_labels(model, side)
    if described is not None and encoder is None:
        raise ValueError(f"The model was fitted without {described.name}, so it cannot use them.")
    parts = [x for x in (seen, described and described.labels) if x is not None and len(x)]
    every, indices = labels.unify_labels(parts, name)
    totals = np.bincount(indices[0][: len(seen)], counts, len(every))
    new = labels.find_label_indices(known, every, name) < 0
    if new.any():
        features = described and encoder.encode_lines(described, every[new])
        margin = model.model_.columns if side else model.model_.rows
        insert_lines(model, side, every[new], margin.build_lines(side, totals[new], features), name)


def insert_lines(model: Any, side: int, new: Array, lines: Margin, name: str) -> None:
    """Add the `lines` of the labels `new` to the model, in the order of all labels."""
    joined = np.concatenate(labels.make_comparable(get_labels(model, side), new, name))
    order, field = np.argsort(joined, kind="stable"), f"{SIDES[side]}s"
    margin = getattr(model.model_, field).append_lines(lines).take_lines(np.append(order, -1))
    model.model_ = replace(model.model_, **{field: margin})
    setattr(model, f"{SIDES[side]}_labels_", joined[order])
