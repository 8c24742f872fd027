import numpy as np
import pandas as pd

import steadyrank

COMPLETE = "complete ratings.csv --row viewer --column film --value rating"


def test_top_lists_unseen_columns_for_every_row(cli):
    cli(f"{COMPLETE} --model m")
    ratings = pd.read_csv("ratings.csv")
    assert cli("top m --exclude ratings.csv -k 3 --output top.csv --json").json["n_rows"] > 0
    found, expected = pd.read_csv("top.csv"), steadyrank.load("m").top_table(3, ratings)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)
    assert found.merge(ratings, left_on=["row", "column"], right_on=["viewer", "film"]).empty
    assert len(cli("top m --output -").out.splitlines()) == 1 + 10 * ratings["viewer"].nunique()
    assert "also an input" in cli("top m --exclude ratings.csv --output ratings.csv", 1).err


def test_top_needs_a_completer(cli):
    cli("lasso assay.csv --target potency --model m")
    assert "holds a RobustLasso" in cli("top m --output top.csv", 1).err


def test_weights(cli):
    ratings = pd.read_csv("ratings.csv")
    ratings["votes"] = np.arange(len(ratings)) % 4 + (np.arange(len(ratings)) % 8 == 0)
    ratings.to_csv("ratings.csv", index=False)
    assert cli(f"{COMPLETE} --weights votes --model m --compare --json").json["held_out"]
    X = ratings[["viewer", "film"]]
    expected = steadyrank.MatrixCompleter().fit(X, ratings["rating"], ratings["votes"])
    np.testing.assert_array_equal(steadyrank.load("m").predict(X), expected.predict(X))
    ratings.assign(votes=ratings["votes"] - 1).to_csv("ratings.csv", index=False)
    assert "data row 5, but a weight" in cli(f"{COMPLETE} --weights votes", 1).err


def test_no_robust_flags_nothing(cli):
    assert cli(f"{COMPLETE} --no-robust --json").json["n_outliers"] == 0


def test_features_intervals_and_update(cli):
    ratings = pd.read_csv("ratings.csv")
    films = (
        ratings.groupby("film", as_index=False)["rating"].mean().rename(columns={"rating": "stars"})
    )
    films.assign(
        genre=["drama", None, "comedy"] * (len(films) // 3) + [None] * (len(films) % 3)
    ).to_csv("films.csv", index=False)
    late = ratings["film"].isin(films["film"][:3]) | (ratings.index % 5 == 0)
    ratings[~late].to_csv("early.csv", index=False)
    ratings[late].to_csv("late.csv", index=False)
    cli(f"{COMPLETE.replace('ratings', 'early')} --column-features films.csv --compare --model m")
    cli("predict m late.csv --interval 0.8 --output out.csv")
    found, X = pd.read_csv("out.csv"), ratings[["viewer", "film"]]
    model = steadyrank.MatrixCompleter()
    model.fit(X[~late], ratings["rating"][~late], column_features=pd.read_csv("films.csv"))
    np.testing.assert_allclose(
        found[["lower", "upper"]], model.predict_interval(X[late], 0.8), atol=1e-4
    )
    cli("update m late.csv --target rating --model updated --report report.html")
    model.partial_fit(X[late], ratings["rating"][late])
    np.testing.assert_allclose(steadyrank.load("updated").predict(X), model.predict(X), atol=1e-4)
    assert "multi-task" in cli("update m late.csv --target rating --effects e.csv", 1).err
