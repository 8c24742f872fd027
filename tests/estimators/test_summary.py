import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import steadyrank
from steadyrank.estimators.display.summary import Listing

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("version*/*.npz"))


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_each_estimator_has_a_summary_in_each_form(path):
    model = steadyrank.load(path)
    summary = model.summary()
    facts = json.loads(json.dumps(summary.to_dict(), allow_nan=False))
    assert facts["estimator"] == type(model).__name__
    assert facts["n_outliers"] == model.outliers_.sum()
    assert max(map(len, str(summary).splitlines())) <= 80
    assert summary.title in summary._repr_html_()


def test_an_unfitted_estimator_has_none():
    with pytest.raises(NotFittedError):
        steadyrank.RobustLasso().summary()


def test_a_listing_lines_up_and_escapes():
    listing = Listing(
        "key", "Title", "", {"task": ["店", "<b>\n"], "score": np.array([1.5, 12345.6])}, 5
    )
    assert listing.format_text().splitlines() == [
        "Title",
        "  task    score",
        "  店        1.5",
        "  <b>\\n  12,346",
        "  and 3 more",
    ]
    assert "&lt;b&gt;" in listing.format_html()
