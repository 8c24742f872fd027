"""The blocks that a solver receives, from one process and from Dask partitions."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from steadyrank import MultiTaskRegressor
from steadyrank.core.families import GAUSSIAN
from steadyrank.estimators.design.repairs import repair_features
from steadyrank.estimators.inputs.table import Table
from steadyrank.estimators.multitask import feature_repair, grouping
from steadyrank.estimators.multitask.distributed import ClusterSource
from steadyrank.estimators.multitask.grouping import Layout
from steadyrank.estimators.multitask.sources import LocalSource


def group_rows(X, y, weights=None, *, partition_count=0, **settings):
    """Return the layout and the blocks, with the features repaired as in a default fit."""
    find_roles = MultiTaskRegressor(**settings)._find_roles
    if partition_count:
        frame = X.assign(y=y, w=1.0 if weights is None else weights)
        lazy = dd.from_pandas(frame, npartitions=partition_count)
        source = ClusterSource(lazy[list(X)], lazy.y, lazy.w, find_roles, False)
    else:
        source = LocalSource(X, y, weights, find_roles, False)
    families = (GAUSSIAN,), np.zeros(len(source.tasks), np.int64)
    roles = source.roles, source.find_group_labels()
    layout = Layout(
        source.build_features(True), *families, True, *roles, None, allow_missing=True, robust=True
    )
    return layout, source.group_rows(layout, None)


def make_table(row_count=300):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"task": rng.integers(12, size=row_count), "x": rng.normal(size=row_count)})
    return rng, X, rng.normal(size=row_count)


@pytest.mark.parametrize("partition_count", [0, 3])
@pytest.mark.parametrize("convert", [lambda y: y, lambda y: y > 0])
def test_restore_keeps_the_dtype_and_gives_zero_to_omitted_rows(partition_count, convert):
    _, X, y = make_table()
    weights = np.arange(len(y)) % 3.0
    _, grouped = group_rows(X, y, weights, partition_count=partition_count, task="task")
    restored = grouped.restore(grouped.data.apply(lambda block: convert(block.y)), "weight")
    if partition_count:
        assert (restored.name, restored.dtype) == ("weight", convert(y).dtype)
        restored = restored.compute().to_numpy()
    np.testing.assert_array_equal(restored, convert(y * (weights > 0)), strict=True)


def test_restore_gives_the_shape_of_a_2d_response():
    rng, X, _ = make_table()
    Y = np.where(rng.random((len(X), 3)) < 0.2, np.nan, rng.normal(size=(len(X), 3)))
    _, grouped = group_rows(X[["x"]], Y)
    restored = grouped.restore(grouped.data.apply(lambda block: block.y), "weight")
    np.testing.assert_array_equal(restored, np.nan_to_num(Y), strict=True)


@pytest.mark.parametrize("partition_count", [0, 5])
def test_blocks_hold_the_codes_of_further_groups(partition_count, monkeypatch):
    monkeypatch.setattr(grouping, "BLOCK_CELLS", 4000)
    rng, X, y = make_table()
    # Each partition has only some of the raters and days.
    X["rater"] = [f"r{k}" for k in (len(y) - X.index) // 25]
    X["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(X.index // 40, "D")
    X["cask"] = rng.choice(["a", "b", "c"], len(y))
    groups = ["rater", ("task", "cask"), ("day", "cask", "rater")]
    layout, grouped = group_rows(
        X, y, partition_count=partition_count, task="task", other_groups=groups
    )
    assert len(grouped.data) > 1
    for k, columns in enumerate([["rater"], *map(list, groups[1:])]):
        expected = X.groupby(columns)
        assert layout.group_labels[k].tolist() == expected.size().index.tolist()
        codes = grouped.data.apply(lambda block, k: 1.0 * block.groups[:, k], k)
        np.testing.assert_array_equal(np.asarray(grouped.restore(codes, "code")), expected.ngroup())


def make_damaged_table(task_count, discrete):
    """Return 6,000 rows with outlier and missing cells. With `discrete`, many rows are tied."""
    rng, row_count = np.random.default_rng(0), 6000
    tasks = rng.integers(task_count, size=row_count)
    values = 10 + rng.normal(size=(row_count, 1)) + rng.normal(size=(row_count, 4))
    values += rng.normal(size=(task_count, 4))[tasks]
    y = values.sum(axis=1) + rng.normal(size=row_count)
    if discrete:
        values, y = values.round(), 1.0 * (y > 40)
    draws = rng.random(values.shape)
    values = np.where(draws < 0.01, values * rng.uniform(1.3, 4, values.shape), values)
    X = pd.DataFrame(np.where(draws > 0.97, np.nan, values), columns=list("abcd"))
    kinds = {name: rng.choice(["p", "q", "r", None], row_count) for name in ("kind", "colour")}
    return X.assign(task=tasks, **kinds), y


def repair_table(X, y, partition_count=0):
    """Return the flags, the weights, the repaired column a, and the saved model's fill of it."""
    layout, grouped = group_rows(X, y, partition_count=partition_count, task="task")
    term = 1 + np.searchsorted(layout.features.list_term_columns(), X.columns.get_loc("a"))
    flags = np.zeros(X.shape, bool)
    flags[*grouped.repairs.cells.T] = True
    result = pd.DataFrame(flags, X.index, X.columns).add_prefix("flag_")
    for name, select in (("weight", lambda x: x.weights), ("a", lambda x: x.X[:, term])):
        result[name] = np.asarray(grouped.restore(grouped.data.apply(select), name))
    filled = grouped.repairs.fill_rows(
        layout.features, layout.read_rows(Table(X), allow_missing=True)
    )[0]
    result["filled_a"] = layout.build_matrix(filled)[:, term]
    return result.sort_index().sort_index(axis=1)


@pytest.mark.parametrize("chunk_cells", [10**6, 30_000])
@pytest.mark.parametrize(("task_count", "discrete"), [(1, False), (8, True), (500, False)])
def test_the_repair_depends_only_on_the_content(task_count, discrete, chunk_cells, monkeypatch):
    monkeypatch.setattr(feature_repair, "CHUNK_CELLS", chunk_cells)
    X, y = make_damaged_table(task_count, discrete)
    expected, rng = repair_table(X, y), np.random.default_rng(1)
    assert expected.filter(like="flag_").sum().sum() > 100
    order, task_labels = rng.permutation(len(y)), rng.permutation(task_count).astype(str)
    for result in (
        repair_table(X, y, partition_count=4),
        repair_table(X.iloc[order], y[order]),
        repair_table(X[["colour", "c", "a", "task", "d", "kind", "b"]], y),
        repair_table(X.assign(task=task_labels[X.task]), y),
    ):
        pd.testing.assert_frame_equal(result, expected, rtol=1e-9)
    result = repair_table(X.assign(a=1e-8 * (X.a + 50), b=1e8 * X.b, c=X.c + 1e3), 1e4 * (y - 70))
    result[["a", "filled_a"]] = 1e8 * result[["a", "filled_a"]] - 50
    pd.testing.assert_frame_equal(result, expected, rtol=1e-6)


@pytest.mark.parametrize("task_count", [1, 8, 500])
def test_chunks_are_bounded_and_flag_nearly_the_same_cells(task_count, monkeypatch):
    X, y = make_damaged_table(task_count, False)
    expected, row_counts = repair_table(X, y).filter(like="flag_"), []

    def record_row_count(features, rows, y, *arguments):
        row_counts.append(len(y))
        return repair_features(features, rows, y, *arguments)

    monkeypatch.setattr(feature_repair, "CHUNK_CELLS", 20_000)
    monkeypatch.setattr(feature_repair, "repair_features", record_row_count)
    flags = repair_table(X, y).filter(like="flag_")
    assert sum(row_counts) == len(y)
    assert max(row_counts) < 0.4 * len(y)
    assert (flags != expected).sum().sum() < 0.1 * expected.sum().sum()


@pytest.mark.parametrize("partition_count", [0, 3])
def test_a_table_too_large_to_copy_is_repaired_like_a_small_one(partition_count, monkeypatch):
    monkeypatch.setattr(feature_repair, "CHUNK_CELLS", 30_000)
    X, y = make_damaged_table(8, discrete=False)
    expected = repair_table(X, y)
    monkeypatch.setattr(grouping, "HELD_CELLS", 0)
    monkeypatch.setattr(grouping, "BLOCK_CELLS", 20_000)
    pd.testing.assert_frame_equal(repair_table(X, y, partition_count), expected, rtol=1e-9)


@pytest.mark.parametrize("partition_count", [0, 3])
@pytest.mark.parametrize("rows", [[], [10], [3000], [5990]])
def test_one_far_cell_is_found_in_any_chunk(rows, partition_count, monkeypatch):
    monkeypatch.setattr(feature_repair, "CHUNK_CELLS", 4000)
    rng, X, _ = make_table(6000)
    X["x"] = rng.uniform(-1, 1, len(X))
    y = 5 * X.x.to_numpy() + rng.normal(size=len(X))
    X.loc[rows, "x"] = 40
    _, grouped = group_rows(X, y, partition_count=partition_count, task="task")
    assert grouped.repairs.cells[:, 0].tolist() == rows


def test_the_start_of_the_linear_predictor_leaves_out_the_offset():
    _, X, y = make_table()
    block = group_rows(X.assign(n=y + 5), y, task="task", offset="n")[1].data.gather()[0]
    np.testing.assert_allclose(block.call_family("compute_start", block.y), -block.offset)
