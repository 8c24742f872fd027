"""Declared interactions: the pairs of terms that are multiplied, and the joint tests of a model."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.design.contrasts import Contrasts
from steadyrank.estimators.design.features import Features

# Each product is a column without a prior, so this many already need thousands of rows.
MAX_PRODUCTS = 1000


class JointTest(NamedTuple):
    """The reported coefficients times `hypothesis` are 0. `centring` @ `hypothesis` sets each level
    against the mean of all.
    """

    name: str
    hypothesis: Array
    centring: Array


def find_pairs(features: Features, interactions: Any) -> Array:
    """Return the two terms of each product, from the setting `interactions`."""
    owners, seen = features.list_term_columns(), set()
    pairs: list[tuple[int, int]] = []
    for entry in () if interactions is None else interactions:
        if not isinstance(entry, tuple | list) or len(entry) != 2:
            raise ValueError(
                f'interactions lists pairs of columns, as in [("a", "b")], but has {entry!r}.'
            )
        a, b = (features.find_feature(column, "interactions") for column in entry)
        if a == b or frozenset((a, b)) in seen:
            fault = "names one column twice" if a == b else "is given twice"
            raise ValueError(f"In interactions, {tuple(entry)!r} {fault}.")
        seen.add(frozenset((a, b)))
        pairs += product(np.flatnonzero(owners == a), np.flatnonzero(owners == b))
    if len(pairs) > MAX_PRODUCTS:
        raise ValueError(
            f"interactions has {len(pairs):,} pairs of levels; the limit is {MAX_PRODUCTS:,}."
        )
    return np.array(pairs, np.int64).reshape(-1, 2)


def list_reported_products(contrasts: Contrasts, pairs: Array) -> tuple[Array, Array]:
    """Return the indices of the `pairs` that are reported, and their two reported slopes."""
    slopes = np.full(len(contrasts.owners), -1)
    slopes[contrasts.kept] = np.arange(len(contrasts))
    reported = np.flatnonzero((slopes[pairs] >= 0).all(axis=1))
    return reported, slopes[pairs[reported]]


def list_names(contrasts: Contrasts, pairs: Array) -> list[str]:
    """Return the name of each reported slope, such as `Time`, `Diet=2` and `Time:Diet=2`."""
    names = contrasts.list_names()
    return names + [
        f"{names[a]}:{names[b]}" for a, b in list_reported_products(contrasts, pairs)[1]
    ]


def list_tests(features: Features, pairs: Array) -> list[JointTest]:
    """Return a test of type III for each feature and then each interaction.

    As in lmerTest, a feature's effect is averaged evenly over the levels of a category that it
    interacts with, and taken at 0 of a number.
    """
    contrasts = Contrasts(features)
    owners, products = contrasts.owners[contrasts.kept], list_reported_products(contrasts, pairs)[1]
    first, count = 1 + len(owners), 1 + len(owners) + len(products)
    shares, centrings = np.zeros(features.width), {}
    for position in np.unique(owners).tolist():
        centrings[position] = np.ones((1, 1))
        if position in features.categories:
            size = len(features.categories[position].levels)
            shares[position], centrings[position] = 1 / size, np.eye(size)
            if features.baseline:
                centrings[position] = (np.eye(size) - 1 / size)[: 1 if size == 2 else size, 1:]
    rows = np.eye(count)
    for side in range(2):
        partners = owners[products[:, 1 - side]]
        rows[1 + products[:, side], first + np.arange(len(products))] = shares[partners]
    tests = [
        JointTest(features.get_name(position), rows[1:first][owners == position], centring)
        for position, centring in centrings.items()
    ]
    for a, b in dict.fromkeys(map(tuple, owners[products].tolist())):
        own = (owners[products] == (a, b)).all(axis=1)
        name = f"{features.get_name(a)}:{features.get_name(b)}"
        tests.append(JointTest(name, rows[first:][own], np.kron(centrings[a], centrings[b])))
    return tests
