"""The peers, as a careful user runs them. Each takes a `Split` of `real_tables.py`."""

import os
import shutil
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LassoCV, RidgeCV

MOST_SLOPES = 12
FAMILIES = {"counts": "poisson", "binary": "binomial"}


def scale_features(split):
    """The training and the test features, with indicators for text, in standard deviations."""
    table = pd.concat([split.X, split.X_test]).drop(columns=split.groups)
    table = pd.get_dummies(table, drop_first=True).to_numpy(float)
    train = table[: len(split.y)]
    varies = train.std(axis=0) > 0
    table = (table - train.mean(axis=0))[:, varies] / train.std(axis=0)[varies]
    return table[: len(split.y)], table[len(split.y) :]


def encode_groups(split):
    """The training and the test rows' groups, as numbers from 0."""
    table = pd.concat([split.X, split.X_test])
    table = np.column_stack([pd.factorize(table[name])[0] for name in split.groups])
    return table[: len(split.y)], table[len(split.y) :]


def prepare_linear(split, kind):
    """A function that fits `LassoCV` or `RidgeCV` to ready features, and the test features."""
    train, test = scale_features(split)
    model = LassoCV() if kind == "LassoCV" else RidgeCV(np.logspace(-4, 4, 33))
    return partial(model.fit, train, split.y), test


def run_lme4(split, job, slopes, repeats=1):
    """The least seconds of a fit and the test predictions, or None twice without lme4.

    Uncorrelated `slopes` vary in the first group. Binary and count data have `nAGQ=0`.
    """
    table = pd.DataFrame(np.vstack(scale_features(split))).add_prefix("x")
    varying = " + ".join(["1", *table.columns[: MOST_SLOPES * slopes]])
    terms = ["1", *table.columns, f"({varying} || g0)" if slopes else "(1 | g0)"]
    terms += [f"(1 | g{k})" for k in range(1, len(split.groups))]
    table = table.join(pd.DataFrame(np.vstack(encode_groups(split))).add_prefix("g"))
    return fit_in_r("lme4", table, split, terms, FAMILIES.get(job, "gaussian"), repeats)


def run_mgcv(split, repeats=1):
    """The same for `bam`, with a shrinkage spline for up to 20 features of over 10 values."""
    table = pd.DataFrame(np.vstack(scale_features(split))).add_prefix("x")
    curved = table.columns[table[: len(split.y)].nunique() > 10][:20]
    terms = [f's({x}, k = 8, bs = "ts")' if x in curved else x for x in table]
    return fit_in_r("mgcv", table, split, terms, "gaussian", repeats)


def fit_in_r(package, table, split, terms, family, repeats):
    table = table.assign(y=np.append(split.y, np.full(len(split.y_test), np.nan)))
    if shutil.which("Rscript"):
        with tempfile.TemporaryDirectory() as directory:
            table.to_csv(path := Path(directory, "table.csv"), index=False)
            arguments = package, path, "y ~ " + " + ".join(terms), family, repeats
            result = subprocess.run(
                ["Rscript", Path(__file__).with_name("peers.R"), *map(str, arguments)],
                capture_output=True,
                text=True,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # lme4 is slower with more
            )
        if result.returncode == 0:
            seconds, *predicted = map(float, result.stdout.split())
            return seconds, np.array(predicted)
    return None, None


def prepare_gpboost(split):
    """A function that fits the same slopes as `run_lme4`, and one that predicts from its result."""
    from gpboost import GPModel

    (train, test), (groups, test_groups) = scale_features(split), encode_groups(split)
    count, centre, unit = min(train.shape[1], MOST_SLOPES), split.y.mean(), split.y.std()
    fixed, test_fixed = (np.column_stack([np.ones(len(x)), x]) for x in (train, test))

    def fit_peer():
        model = GPModel(
            group_data=groups,
            group_rand_coef_data=train[:, :count],
            ind_effect_group_rand_coef=[1] * count,
            matrix_inversion_method="cholesky",
        )
        model.fit((split.y - centre) / unit, fixed)
        return model

    def predict_peer(model):
        found = model.predict(
            group_data_pred=test_groups,
            group_rand_coef_data_pred=test[:, :count],
            X_pred=test_fixed,
        )
        return centre + unit * found["mu"]

    return fit_peer, predict_peer


def run_cmfrec(split):
    """Test predictions, with the rank and the penalty that a tenth of the training rows prefer."""
    from cmfrec import CMF

    (cells, test), unit = encode_groups(split), split.y.std()
    shape = tuple(np.maximum(cells.max(axis=0), test.max(axis=0)) + 1)

    def predict_peer(setting, rows, requested):
        matrix = sparse.coo_array((split.y[rows] / unit, tuple(cells[rows].T)), shape=shape)
        model = CMF(k=setting[0], lambda_=setting[1], precompute_for_predictions=False)
        found = model.fit(matrix).predict(*requested.T)
        return np.where(np.isnan(found), split.y.mean(), unit * found)

    held = np.random.default_rng(0).random(len(cells)) < 0.1
    settings = [(rank, penalty) for rank in (1, 3, 10) for penalty in (0.1, 1, 3, 10, 30)]
    errors = [np.mean((predict_peer(s, ~held, cells[held]) - split.y[held]) ** 2) for s in settings]
    return predict_peer(settings[np.argmin(errors)], slice(None), test)


def run_iterative_imputer(seen):
    """A table of numbers, filled within each column's range."""
    with warnings.catch_warnings(action="ignore"):
        filled = IterativeImputer().fit_transform(seen)
    return pd.DataFrame(filled, columns=seen.columns).clip(seen.min(), seen.max(), axis=1)


def run_forests(seen, sweeps=3):
    """A table of any columns, filled by a forest for each in turn, as in missForest."""
    filled = seen.fillna(seen.mode().iloc[0])
    for name in list(seen.columns[seen.isna().any()]) * sweeps:
        others, missing = pd.get_dummies(filled.drop(columns=name)), seen[name].isna()
        kind = RandomForestRegressor if seen[name].dtype.kind == "f" else RandomForestClassifier
        forest = kind(50, max_features="sqrt", random_state=0).fit(
            others[~missing], seen[name][~missing]
        )
        filled.loc[missing, name] = forest.predict(others[missing])
    return filled
