"""A tuple in `other_groups`, against a column that holds the same combinations."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from steadyrank import MultiTaskRegressor, UnseenLabelWarning, load

CASKS = {
    "text": np.array(["a", "b", "c"]),
    "integers": np.array([7, 2**53 + 1, 2**53 + 2]),
    "dates": np.array(["2020-01-01", "2020-02-01", "2021-01-01"], "M8[ns]"),
}


def make_table(kind="text"):
    """Return X, the index of each row's combination, and y. Batch 0 lacks the first cask."""
    rng = np.random.default_rng(0)
    sample = rng.integers(1, 36, 400)
    x = rng.normal(size=400)
    y = rng.normal(size=12)[sample // 3] + rng.normal(size=36)[sample] + x + rng.normal(0, 0.3, 400)
    return pd.DataFrame({"batch": sample // 3, "cask": CASKS[kind][sample % 3], "x": x}), sample, y


def fit_nested(X, y):
    return MultiTaskRegressor("batch", other_groups=[("batch", "cask")]).fit(X, y)


@pytest.mark.parametrize("kind", CASKS)
def test_a_nested_group_equals_a_column_of_its_combinations(kind, tmp_path):
    X, sample, y = make_table(kind)
    flat = X.assign(cask=sample)
    expected = MultiTaskRegressor("batch", other_groups="cask").fit(flat, y)
    fit_nested(X, y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.coef_names_ == ["x"]
    assert model.group_labels_[0].tolist() == [(k // 3, CASKS[kind][k % 3]) for k in range(1, 36)]
    for table in (X[["x", "cask", "batch"]], pl.from_pandas(X)):
        np.testing.assert_allclose(model.predict(table), expected.predict(flat))


def test_a_nested_group_is_selected_by_tuple_or_by_name():
    X, _, y = make_table()
    model = fit_nested(X, y)
    table = model.task_effects(group="batch:cask")
    assert (table.index.names[0], table.index[0][0]) == ("batch:cask", (0, "b"))
    pd.testing.assert_frame_equal(model.task_effects(group=("batch", "cask")), table)
    assert model.task_effects(backend="polars", group=(0, 1))["batch:cask"][0] == "0:b"
    assert "batch:cask" in str(model.summary())
    with pytest.raises(ValueError, match="'cask' is not one of other_groups"):
        model.task_effects(group="cask")


def test_unseen_combinations_warn_once():
    X, _, y = make_table()
    model, new = fit_nested(X, y), pd.DataFrame({"batch": [0, 1, 1], "cask": list("aza"), "x": 0.0})
    with pytest.warns(UnseenLabelWarning, match="2 rows .*'batch' and column 'cask'") as caught:
        predicted = model.predict(new)
    assert len(caught) == 1
    np.testing.assert_allclose(predicted[:2], model.intercept_[:2])


def test_entries_share_columns_and_the_outer_tuple_is_crossed():
    X, sample, y = make_table()
    X = X.assign(site=sample % 2, day=np.arange(len(y)) % 5)
    groups = ["site", ("site", "cask"), ("day", "site", "cask")]
    model = MultiTaskRegressor("batch", other_groups=groups).fit(X, y)
    assert model.coef_names_ == ["x"]
    assert model.group_labels_[2].tolist() == sorted(set(zip(X.day, X.site, X.cask, strict=True)))
    assert np.std(model.predict(X) - y) < np.std(y)
    crossed = MultiTaskRegressor("batch", other_groups=("site", "cask")).fit(X, y)
    assert [len(labels) for labels in crossed.group_labels_] == [2, 3]


def test_a_tuple_that_names_a_column_is_that_column():
    X, _, y = make_table()
    model = fit_nested({"batch": X.batch, "x": X.x, ("batch", "cask"): X.cask}, y)
    assert model.group_labels_[0].tolist() == ["a", "b", "c"]
    assert len(model.task_effects(group=("batch", "cask"))) == 3
