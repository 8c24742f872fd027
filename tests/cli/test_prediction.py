import numpy as np
import pandas as pd

from steadyrank import MultiTaskRegressor
from steadyrank.cli import run


def test_predictions_for_a_2d_y_keep_their_columns_names(tmp_path):
    X = pd.DataFrame({"x": np.linspace(0, 1, 30)})
    MultiTaskRegressor().fit(X, pd.DataFrame({"z": X.x + 100, "a": -X.x})).save(tmp_path / "m.npz")
    X.to_csv(tmp_path / "in.csv", index=False)
    files = [str(tmp_path / name) for name in ("m.npz", "in.csv", "out.csv")]
    assert run(["predict", *files[:2], "--output", files[2]]) == 0
    found = pd.read_csv(files[2])
    np.testing.assert_allclose(found.prediction_z, X.x + 100, atol=1e-3)
    np.testing.assert_allclose(found.prediction_a, -X.x, atol=1e-3)
