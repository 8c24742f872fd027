import numpy as np
import pytest

from steadyrank.estimators.inputs.bounds import check_bounds


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("auto", None),
        (None, (-np.inf, np.inf)),
        ((1, 5), (1, 5)),
        ([0, None], (0, np.inf)),
        (np.array([-np.inf, 2.5]), (-np.inf, 2.5)),
    ],
)
def test_accepted_bounds(setting, expected):
    assert check_bounds(setting) == expected


@pytest.mark.parametrize("setting", ["no", 5, (1,), (5, 1), (1, 1), (0, np.nan), ("0", "1"), True])
def test_refused_bounds(setting):
    with pytest.raises(ValueError, match="bounds"):
        check_bounds(setting)
