"""Robust completion of a matrix from (row, column, value) triples."""

import copy
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from steadyrank.core.blocks import create_thread_pool
from steadyrank.core.types import Array
from steadyrank.estimators.base import Estimator, Regressor
from steadyrank.estimators.cluster import is_dask, map_rows
from steadyrank.estimators.completion import state
from steadyrank.estimators.completion.cluster_triples import ClusterTriples
from steadyrank.estimators.completion.growth import (
    add_priors,
    get_labels,
    insert_lines,
    read_side_features,
)
from steadyrank.estimators.completion.settings import RANK_LIMIT, read_settings
from steadyrank.estimators.completion.side_features import fit_encoder
from steadyrank.estimators.completion.triples import (
    Cells,
    LocalTriples,
    build_corruption,
    is_matrix,
    read_cells,
    read_entries,
    read_matrix,
)
from steadyrank.estimators.frames import build_frame
from steadyrank.estimators.inputs import labels
from steadyrank.estimators.inputs.checks import check_level
from steadyrank.estimators.warn import warn_user
from steadyrank.solvers.completion.entries import Triples
from steadyrank.solvers.completion.factors import BIASES
from steadyrank.solvers.completion.fitting import complete_matrix
from steadyrank.solvers.completion.intervals import predict_quantiles
from steadyrank.solvers.completion.model import LowRankModel, Margin, find_suspects
from steadyrank.solvers.completion.result import Result, Settings
from steadyrank.solvers.completion.top import find_top_cells
from steadyrank.solvers.completion.variational.updating import absorb_entries, fit_rows


class MatrixCompleter(Regressor, Estimator):
    """Predict every cell of a matrix from some of its entries, of which some are outliers.

    With `debias=False` and `fit_biases=False` it solves

        min  (1/n) Σ huber_δ(y_i − B[row_i, column_i]) + α ‖B‖_*      with |B| ≤ max_abs

    By default it fits the low-rank matrix with shrinkage learned from the data, and leaves out
    the entries that the model of noise flags as outliers.

    Parameters
    ----------
    alpha : "auto" or float
        The penalty on the nuclear norm. With `debias=True` it only removes weak components.
    delta : "auto" or float
        Huber's threshold, in the units of y. With `debias=True`, no residual below it counts
        against an entry. Infinity gives least squares, and flags nothing.
    rank : "auto" or int
        The most components. Those that the data do not support are zero.
    max_abs : float or None
        A bound on the size of every cell: a constraint if `debias=False`, else a clip.
    bounds : "auto", None or a pair
        The range to which predictions are clipped. "auto" is the scale of ratings, or else from 0
        up if no inlier is negative.
    link : "auto" or "identity"
        "auto" fits the root or the log of positive, skewed values if held-out entries prefer it.
    debias : bool
        False gives the convex estimator.
    fit_biases : bool
        Whether to fit an overall level and a shrunken bias for each row and column.
    tol : "auto" or float
        The relative duality gap if `debias=False` (1e-6). Else the mean squared change of the
        fitted values in a sweep, over the noise variance (4e-4).
    max_iter : int
        The most sweeps over the entries.
    n_jobs : int or None
        Threads, counted as in scikit-learn.
    random_state : int, RandomState or None
        Seeds the starting directions and the held-out split.
    verbose : bool
        Whether to show progress.

    Attributes
    ----------
    row_labels_, column_labels_ : ndarray
        The sorted labels, in the order of the factors and biases.
    row_factors_, column_factors_ : ndarray of shape (labels, rank_)
    row_biases_, column_biases_ : ndarray
    intercept_ : float
        A cell is the intercept, plus its two biases, plus the product of its factors, on the scale
        of `link_`.
    link_ : "identity", "root" or "log"
        The scale of the fit. Predictions are always means in the units of y.
    bounds_ : tuple
        The lowest and the highest prediction.
    outliers_, corruption_ : ndarray
        For each training entry, whether it is flagged as an outlier, and if so its residual.
        After a fit to a Dask frame they are Dask series. A saved model keeps no residual.
    scale_ : float
        The typical standard deviation of the noise.
    rank_, spectrum_, alpha_, delta_, dual_gap_, n_iter_, validation_
        What was chosen and reached. `dual_gap_` is relative to the convex objective, and is near
        zero only if `debias=False`.
    """

    _state = state.COMPLETER
    model_: LowRankModel
    rank_: int

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        delta: float | str = "auto",
        rank: int | str = "auto",
        max_abs: float | None = None,
        bounds: Any = "auto",
        link: str = "auto",
        debias: bool = True,
        fit_biases: bool = True,
        tol: float | str = "auto",
        max_iter: int = 5000,
        n_jobs: int | None = -1,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.alpha = alpha
        self.delta = delta
        self.rank = rank
        self.max_abs = max_abs
        self.bounds = bounds
        self.link = link
        self.debias = debias
        self.fit_biases = fit_biases
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        row_features: Any = None,
        column_features: Any = None,
    ) -> Self:
        """Fit to two columns of labels and their values y, or to the entries of a matrix.

        A matrix is sparse, or dense with NaN in its missing values. Weights are relative
        precisions.

        `row_features` and `column_features` are tables with a row for each label, which is in a
        column named as in X, or else in the pandas index or the first column. They predict a
        label's bias and factors, so a label that they list needs no entry.
        """
        with self._guard_fit(), create_thread_pool(self.n_jobs) as pool:
            given = X, y, sample_weight
            source = ClusterTriples(*given) if is_dask(X) else LocalTriples(*given, pool)
            self.row_labels_, self.column_labels_ = source.labels
            shape = len(self.row_labels_), len(self.column_labels_)
            settings = read_settings(self, shape)
            described = read_side_features(source.names, row_features, column_features)
            if any(described) and not settings.debias:
                raise ValueError("row_features and column_features need debias=True.")
            sides = list(zip(described, source.labels, strict=True))
            self._encoders = [table and fit_encoder(table, lines) for table, lines in sides]
            left, right = (
                encoder.encode_lines(*side) if encoder else None  # type: ignore[arg-type]
                for encoder, side in zip(self._encoders, sides, strict=True)
            )
            result = complete_matrix(source.blocks, shape, settings, (left, right))
            self._store_result(result, settings)
            self._store_columns(2, source.names)
            found = source.blocks.apply(find_suspects, self.model_)
            self.outliers_, self.corruption_ = source.restore_outliers(found)
            for side, (table, lines) in enumerate(sides):
                if table:
                    add_priors(self, side, lines[:0], np.zeros(0), table, table.name)
        self._warn_if_short(result.convergence)
        if result.rank_capped:
            warn_user(
                f"The search for the rank stopped at its limit of {self.rank_}, where components "
                f"were still being found. A larger `rank`, up to {RANK_LIMIT}, may predict better.",
                ConvergenceWarning,
            )
        return self

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        row_features: Any = None,
        column_features: Any = None,
    ) -> Self:
        """Take in further entries of known and new rows and columns. On a new model it is `fit`.

        Give each entry once: the model does not know which it has had. The rank, the scale and the
        noise model stay. Features are read for new labels. `outliers_` is then of these entries.
        """
        if not hasattr(self, "model_"):
            features = {"row_features": row_features, "column_features": column_features}
            return self.fit(X, y, sample_weight, **features)
        if not self.debias:
            raise ValueError("partial_fit needs a model that was fitted with debias=True.")
        given = (x.compute() if is_dask(x) else x for x in (X, y, sample_weight))
        X, y, sample_weight = given
        cells, values, weights = read_entries(X, y, sample_weight, self._names)
        seen, codes = cells.encode_cells(weights)
        model = copy.copy(self)  # an error leaves this one as it was
        for s, table in enumerate(read_side_features(self._names, row_features, column_features)):
            counts = np.bincount(codes[s], weights > 0 if len(weights) else None, len(seen[s]))
            add_priors(model, s, seen[s], counts, table, cells.descriptions[s])
            codes[s] = labels.find_label_indices(
                get_labels(model, s), seen[s], cells.descriptions[s]
            )[codes[s]]
        triples = Triples(codes[0], codes[1], values, weights)
        model.model_ = absorb_entries(model.model_, triples.drop_weightless())
        flags, sizes = find_suspects(triples, model.model_)
        self.row_labels_, self.column_labels_ = model.row_labels_, model.column_labels_
        self.model_ = model.model_
        self.outliers_, self.corruption_ = flags, build_corruption(flags, sizes)
        return self

    def predict_interval(self, X: Any, level: float = 0.9) -> Array:
        """Return the ends of an interval that holds a new, uncorrupted value with this probability.

        X lists cells. An interval is wider where its row or its column has few entries.
        """
        check_is_fitted(self)
        check_level(level)
        cells = read_cells(X.compute() if is_dask(X) else X, self._names)
        rows, columns = cells.find_codes([self.row_labels_, self.column_labels_])
        _warn_unseen(cells, rows < 0, columns < 0)
        return predict_quantiles(self.model_, rows, columns, np.array([1 - level, 1 + level]) / 2)

    def predict(self, X: Any) -> Any:
        """Return the mean of each cell in X. An unseen label stands for a typical row or column.

        A dense matrix with the model's columns gives all its cells, in its shape.
        """
        check_is_fitted(self)
        if is_dask(X):
            portable = copy.copy(self)
            portable.outliers_ = portable.corruption_ = None
            return map_rows(X, portable.predict, "prediction", float)
        if not self._is_matrix(X):
            return self._predict_cells(read_cells(X, self._names))
        cells, matrix = read_matrix(X)
        every = tuple(np.indices(matrix.shape, np.int32).reshape(2, -1))
        return self._predict_cells(cells._replace(indices=every)).reshape(matrix.shape)

    def fold_in(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """A new model with this one's rows and columns unchanged, plus the new rows in X.

        Weights are on the scale of those in training. Without any, entries weigh the average.
        """
        check_is_fitted(self)
        cells, values, weights = read_entries(X, y, sample_weight, self._names)
        (new, seen), (rows, columns) = cells.encode_cells(weights)
        repeated = new[labels.find_label_indices(self.row_labels_, new, cells.descriptions[0]) >= 0]
        if len(repeated):
            raise ValueError(
                f"fold_in takes new rows only, but the model already has {len(repeated)} of them, "
                f"such as {repeated[:1].tolist()[0]!r}. partial_fit adds entries to a known row."
            )
        columns = labels.find_label_indices(self.column_labels_, seen, cells.descriptions[1])[
            columns
        ]
        labels.warn_unseen(int((columns < 0).sum()), cells.descriptions[1], "a typical column")
        columns[columns < 0] = len(self.column_labels_)
        triples = Triples(rows, columns, values, weights).drop_weightless()
        priors = self.model_.rows.build_lines(0, np.bincount(triples.rows, minlength=len(new)))
        added, convergence = fit_rows(self.model_, priors, triples, self.max_iter)
        self._warn_if_short(convergence)
        model = copy.copy(self)
        insert_lines(model, 0, new, added, cells.descriptions[0])
        return model

    def top_columns(self, row: Any, k: int = 10, *, exclude: Any = ()) -> tuple[Array, Array]:
        """Return the labels and predictions of the k best cells of a row, highest first.

        They are picked by a lower confidence bound, so a column that was seldom seen needs a higher
        prediction. The model does not keep its entries, so list those already seen in `exclude`.
        """
        check_is_fitted(self)
        code = labels.find_label_codes(self.row_labels_, [row], "row")
        labels.warn_unseen(int(code[0] < 0), "row")
        skipped = labels.find_label_codes(self.column_labels_, list(exclude), "exclude")
        found = find_top_cells(self.model_, code, k, np.zeros_like(skipped), skipped)
        return self.column_labels_[found.columns], found.values

    def top_table(self, k: int = 10, exclude: Any = None, backend: str | None = None) -> Any:
        """`top_columns` for every row, as a frame with the columns row, column and prediction.

        `exclude` has cells to leave out in any form that X can have, such as the training X.
        `backend` is "pandas", "polars" or "pyarrow": by default, the first that is installed.
        """
        keys = self._list_top_cells(k, exclude)
        table = build_frame(keys, ["prediction"], keys.pop("prediction")[:, None], backend)
        return table.reset_index() if hasattr(table, "reset_index") else table

    @property
    def link_(self) -> str:
        return self.model_.link.name

    @property
    def bounds_(self) -> tuple[float, float]:
        return self.model_.bounds

    @property
    def row_factors_(self) -> Array:
        return self._get_components(self.model_.rows)

    @property
    def column_factors_(self) -> Array:
        return self._get_components(self.model_.columns)

    @property
    def row_biases_(self) -> Array:
        return self.model_.rows.factors[:-1, 0].astype(np.float64) * self.model_.unit

    @property
    def column_biases_(self) -> Array:
        return self.model_.columns.factors[:-1, 1].astype(np.float64) * self.model_.unit

    @property
    def intercept_(self) -> float:
        return self.model_.center + self.model_.level

    def _get_components(self, margin: Margin) -> Array:
        fitted = margin.factors[:-1, BIASES : BIASES + self.model_.rank].astype(np.float64)
        return np.pad(fitted * self.model_.unit**0.5, [(0, 0), (0, self.rank_ - self.model_.rank)])

    @property
    def _names(self) -> Array | None:
        return getattr(self, "feature_names_in_", None)

    def _is_matrix(self, X: Any) -> bool:
        """A matrix has every column of the model. Any other X is read as a list of cells."""
        if sparse.issparse(X) or len(shape := np.shape(X)) != 2:
            return False
        return shape[1] >= len(self.column_labels_) and is_matrix(X, self._names)

    def _predict_cells(self, cells: Cells) -> Array:
        rows, columns = cells.find_codes([self.row_labels_, self.column_labels_])
        _warn_unseen(cells, rows < 0, columns < 0)
        return self.model_.predict_cells(rows, columns)

    def _list_top_cells(self, k: int, exclude: Any) -> dict[str, Array]:
        """Return the columns of `top_table`."""
        check_is_fitted(self)
        skipped = [np.zeros(0, np.int32)] * 2
        if exclude is not None:
            X = exclude.compute() if is_dask(exclude) else exclude
            cells = read_matrix(X)[0] if self._is_matrix(X) else read_cells(X, self._names)
            skipped = cells.find_codes([self.row_labels_, self.column_labels_])
        rows = np.arange(len(self.row_labels_))
        with create_thread_pool(self.n_jobs) as pool:
            found = find_top_cells(self.model_, rows, k, skipped[0], skipped[1], pool)
        return {
            "row": self.row_labels_[found.rows],
            "column": self.column_labels_[found.columns],
            "prediction": found.values,
        }

    def _store_result(self, result: Result, settings: Settings) -> None:
        self.model_, self.rank_ = result.model, result.model.rank
        if settings.debias and settings.rank is not None:
            self.rank_ = settings.rank
        self.alpha_, self.delta_, self.scale_ = result.alpha, result.delta, result.scale
        self.spectrum_, self.validation_ = result.spectrum, result.validation
        self.dual_gap_, self.n_iter_ = result.gap, result.convergence.iterations

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.categorical = tags.input_tags.string = True
        return tags


def _warn_unseen(cells: Cells, *unseen: Array) -> None:
    indices = [name for name, new in zip(cells.descriptions, unseen, strict=True) if new.any()]
    labels.warn_unseen(int((unseen[0] | unseen[1]).sum()), " or ".join(indices))
