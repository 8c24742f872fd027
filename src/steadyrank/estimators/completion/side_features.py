"""The tables that describe the completer's row or column labels."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from steadyrank.core.scale import compute_robust_scale
from steadyrank.core.types import Array
from steadyrank.estimators.design.features import Features
from steadyrank.estimators.inputs import labels
from steadyrank.estimators.inputs.containers import convert_container
from steadyrank.estimators.inputs.table import Table

# A feature is clipped at this many robust standard deviations, so one outlier cell sets no slope.
_REACH = 5.0
_OWNER = "MatrixCompleter"


class Described(NamedTuple):
    """A table of features with a row for each label. `order` sorts its rows as `labels` are."""

    labels: Array
    order: Array
    table: Table
    name: str


class Encoder(NamedTuple):
    """Terms are clipped to `limits`, and then have their `means` and `scales` removed."""

    features: Features
    limits: Array
    means: Array
    scales: Array

    def encode_lines(self, described: Described, lines: Array) -> Array:
        """Return the centred terms of the labels `lines`. What is not known is 0."""
        terms = self.features.build_matrix(described.table, _OWNER, allow_missing=True)
        terms = np.nan_to_num((terms.clip(*self.limits) - self.means) / self.scales)
        rows = labels.find_label_indices(described.labels, lines, described.name)
        return np.where(rows[:, None] >= 0, terms[described.order[rows]], 0)


def read_described(given: Any, name: str, label_column: Any) -> Described:
    """The labels are the column `label_column`, or else the index or the first column."""
    table = Table(given)
    if table.names is not None and label_column in table.names:
        position = table.names.index(label_column)
    elif table.names is None or hasattr(given, "iloc"):
        position = None
    else:
        position = 0
    if position is None:
        keys = given.index if hasattr(given, "iloc") else np.arange(len(table))
    else:
        keys = table.get_column(position)
        table = Table(_drop_column(given, table, position, name))
    distinct, codes = labels.encode_labels(keys, name)
    if len(distinct) < len(codes):
        repeated = distinct[np.bincount(codes) > 1][:1].tolist()[0]
        raise ValueError(
            f"{name} must have one row for each label, but has several for {repeated!r}."
        )
    return Described(distinct, np.argsort(codes), table, name)


def fit_encoder(described: Described, lines: Array) -> Encoder:
    """Learn the terms, and their means and scales among the labels `lines` that have entries."""
    rows = labels.find_label_indices(described.labels, lines, described.name)
    if (rows < 0).all():
        raise ValueError(
            f"No label in {described.name}, such as {described.labels[:1].tolist()[0]!r}, "
            "has an entry. Index it by label, or give it the label column of X."
        )
    features = Features.join_summaries(
        [Features.summarize_columns(described.table)], baseline=False
    )
    features.refuse_identifiers()
    terms = features.build_matrix(described.table, _OWNER, allow_missing=True)[
        described.order[rows[rows >= 0]]
    ]
    columns = [_summarize_term(term[~np.isnan(term)]) for term in terms.T]
    low, high, means, scales = np.array(columns).T
    for indicators, _ in features.list_level_terms():
        low[indicators], high[indicators], scales[indicators] = 0, 1, 0.5
    return Encoder(features, np.array([low, high]), means, scales)


def _summarize_term(values: Array) -> tuple[float, float, float, float]:
    """Return the limits, the mean and the scale."""
    distinct = np.unique(values)
    if len(distinct) < 2:
        return 0.0, 0.0, 0.0, 1.0
    if len(distinct) == 2:
        # A rare indicator is not scaled up: that it is rare does not make its effect large.
        return distinct[0], distinct[1], values.mean(), (distinct[1] - distinct[0]) / 2
    middle = np.median(values)
    radius = _REACH * compute_robust_scale(values[values != middle] - middle)
    values = values.clip(middle - radius, middle + radius)
    return middle - radius, middle + radius, values.mean(), values.std()


def _drop_column(given: Any, table: Table, position: int, name: str) -> Any:
    names = table.names or []
    if len(names) == 1:
        raise ValueError(f"{name} has only the labels, {names[0]!r}, and no feature.")
    if isinstance(given := convert_container(given), Mapping):
        return {key: column for key, column in given.items() if key != names[position]}
    return nw.from_native(given).drop(names[position]).to_native()
