"""Robust filling of the missing values in a table."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from steadyrank.core.blocks import LocalBlocks, create_thread_pool, single_threaded_blas
from steadyrank.core.types import Array
from steadyrank.estimators.base import Estimator
from steadyrank.estimators.imputation import columns, output, state
from steadyrank.estimators.imputation.rows import Roles, draw_sample
from steadyrank.estimators.inputs import checks
from steadyrank.estimators.inputs.bounds import check_bounds
from steadyrank.estimators.inputs.table import Table
from steadyrank.estimators.warn import warn_user
from steadyrank.solvers.imputation import factors
from steadyrank.solvers.imputation.draws import Parameters, draw_missing_values, draw_parameters
from steadyrank.solvers.imputation.fitting import Result, fit_table
from steadyrank.solvers.imputation.group_constants import unify_groups
from steadyrank.solvers.imputation.marginals import blur_medians, compute_medians_and_scales
from steadyrank.solvers.imputation.model import TableModel
from steadyrank.solvers.imputation.ruled_fit import fit_with_rules
from steadyrank.solvers.imputation.series import Series
from steadyrank.solvers.imputation.settings import TOL, Cells, Settings
from steadyrank.solvers.profile import build_profile

# A pass takes rank² numbers for each row and column.
RANK_LIMIT = 500
_CHUNK_CELLS, _CHUNK_ROWS = 2**16, 64


class LowRankImputer(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Fill the missing values of a table from the other cells of their row, some of which are
    outliers.

    Numbers, categories and true or false are filled. Identifiers, free text and dates pass through.

    Parameters
    ----------
    alpha : float or "auto"
        Asks for a low-rank model, without the factors that this penalty on the nuclear norm of the
        scaled table would remove.
    delta : float or "auto"
        A cell within this many robust standard deviations of its expectation is always an inlier.
        `np.inf` flags nothing.
    rank : int or "auto"
        Asks for a low-rank model with this many factors.
    debias : bool
        False gives the convex estimator of `MatrixCompleter`, on the scaled table.
    bounds : "auto", None, a pair of numbers, or a mapping from column to one of these
        The range of the filled numbers. With "auto", a column keeps its sign if all its values have
        one, and a rating stays on its scale. A column that a mapping leaves out has "auto". A cell
        outside bounds that are given is flagged.
    repair : bool
        Whether `transform` and `sample` also replace the cells that they flag as outliers.
    group : column or None
        The labels of the rows' groups. A group's other rows in the same X inform each fill.
    time : column or None
        The numbers or dates that order the rows, within each group. Neighbours inform each fill.
    tol, max_iter, n_jobs, random_state, verbose
        As in `MatrixCompleter`.

    Attributes
    ----------
    outliers_ : ndarray of bool, shaped like X
        The training cells that are flagged as outliers.
    centers_, scales_ : ndarray
        Each column's median and robust standard deviation. Without numbers, NaN and 0.
    bounds_ : ndarray of shape (columns, 2)
        The lowest and the highest number with which each column is filled.
    rank_, spectrum_, scale_, alpha_, delta_, n_iter_
        As in `MatrixCompleter`, for the scaled table.
    dual_gap_, validation_
        As in `MatrixCompleter` if `debias` is False, and else NaN and None.
    """

    _state = state.IMPUTER

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        delta: float | str = "auto",
        rank: int | str = "auto",
        debias: bool = True,
        bounds: Any = "auto",
        repair: bool = False,
        group: Any = None,
        time: Any = None,
        tol: float | str = "auto",
        max_iter: int = 5000,
        n_jobs: int | None = -1,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.alpha = alpha
        self.delta = delta
        self.rank = rank
        self.debias = debias
        self.bounds = bounds
        self.repair = repair
        self.group = group
        self.time = time
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn how the columns of X go together.

        NaN, None or a null is a missing value; y is ignored.
        """
        with self._guard_fit():
            table = Table(X)
            settings = self._build_settings(table.shape)
            self._roles = self._find_roles(table)
            self.features_, self._reasons, self._missing_counts = columns.summarize_columns(
                table, self._roles.group
            )
            self._check_columns(table)
            cells = columns.read_cells(self.features_, table, np.full(table.shape[1], len(table)))[
                0
            ]
            series = self._roles.read_series(self.features_, table)
            self.features_, rows, some, series = draw_sample(
                self.features_, cells, series, settings.seed
            )
            levels = [len(column.levels) for column in self.features_.categories.values()]
            bounds = self._resolve_bounds(table)
            some = columns.round_sparse_columns(some, bounds)
            with single_threaded_blas:
                result = fit_with_rules(self._build_solver(series), some, levels, settings, bounds)
            self._store_result(result, settings, some)
            self._store_columns(table.shape[1], table.names)
            self.outliers_, ordered = (
                np.zeros(table.shape, bool),
                columns.list_numeric_columns(self.features_),
            )
            if len(rows) == len(table):
                self.outliers_[np.ix_(rows, ordered)] = result.flags
            else:
                del cells
                self.outliers_[:, ordered] = self._compute_flags(self._read_table(X)[1])
        self._warn_if_short(result.convergence)
        if settings.rank is None and self.debias and result.rank_capped:
            warn_user(
                f"The search for the rank stopped at its limit of {factors.LARGEST_RANK}. A larger "
                f"`rank`, up to {RANK_LIMIT}, may fill the missing values better.",
                ConvergenceWarning,
            )
        return self

    def transform(self, X: Any) -> Any:
        """X with its missing values filled. Other cells are unchanged, unless `repair` is set.

        A table of numbers comes back as an array, unless `set_output` asks for a frame. One with
        text or dates comes back as the kind of table that it was.
        """
        table, cells, missing = self._read_table(X)
        filled = self._fill_cells(
            table, cells, missing, lambda model, x, _: model.reconstruct_cells(x, missing_only=True)
        )
        requested = vars(self).get("_sklearn_output_config", {}).get("transform")
        library = requested or get_config()["transform_output"]
        library = self._get_output_library(X) if library == "default" else library
        return output.complete_table(self.features_, filled, X, table, library)

    def sample(self, X: Any, n_draws: int, random_state: Any = None) -> list[Any]:
        """`n_draws` copies of X, each with its missing values drawn at random: multiple
        imputations.

        The draws carry each cell's noise, and the uncertainty of the fitted parameters. Analyse
        each copy, and pool the results by Rubin's rules. A data frame gives data frames.
        """
        if not isinstance(n_draws, int | np.integer) or isinstance(n_draws, bool) or n_draws < 1:
            raise ValueError(f"n_draws must be a whole number of at least 1, not {n_draws!r}.")
        (table, cells, missing), seed, tables = self._read_table(X), _draw_seed(random_state), []

        def draw_chunk(
            parameters: Parameters, k: int, model: TableModel, inlier_cells: Cells, first: int
        ) -> Cells:
            rng = np.random.default_rng([seed, k, 1 + first])
            return draw_missing_values(model, inlier_cells, parameters, rng)

        for k in range(n_draws):
            parameters = draw_parameters(self.model_, np.random.default_rng([seed, k, 0]))
            drawn = self._fill_cells(
                table, cells, missing, partial(draw_chunk, parameters, k), drawn=True
            )
            tables.append(
                output.complete_table(self.features_, drawn, X, table, output.get_library(X))
            )
        return tables

    def flag_cells(self, X: Any) -> Any:
        """Whether each cell of any rows is an outlier, as `outliers_` says of the training rows.

        A data frame gives a data frame.
        """
        table, cells, _ = self._read_table(X)
        flags = np.zeros((len(table), self.features_.width), bool)
        flags[:, columns.list_numeric_columns(self.features_)] = self._compute_flags(cells)
        return output.label_matrix(flags, self.features_, X, table)

    def cell_scores(self, X: Any) -> Any:
        """Each number's distance from what the rest of its row suggests, in standard deviations.

        Missing values and cells that are no numbers get NaN. A data frame gives a data frame.
        """
        table, cells, _ = self._read_table(X)
        scores, screen = np.empty(cells.numbers.shape), self.model_.screen
        self._map_chunks(
            cells, None, [scores], lambda _, part, __: [screen.inspect_rows(part).scores]
        )
        matrix = output.assemble_matrix(self.features_, scores, np.nan)
        return output.label_matrix(matrix, self.features_, X, table)

    def reconstruct(self, X: Any) -> Any:
        """The model's value for every number of X, observed or not, and for every other missing
        value.

        A table of numbers gives an array, and one with text or dates the kind of table that it was.
        """
        table, cells, missing = self._read_table(X)
        found = Cells(np.empty_like(cells.numbers), np.empty_like(cells.codes))
        self._map_chunks(
            cells,
            None,
            found,
            lambda model, x, _: model.reconstruct_cells(model.mask_outliers(x)),
            table,
        )
        found.codes[~missing] = -1
        return output.complete_table(self.features_, found, X, table, self._get_output_library(X))

    @property
    def bounds_(self) -> Array:
        ranges = np.array([self.model_.ranges.lows, self.model_.ranges.highs])
        return output.assemble_matrix(self.features_, ranges, np.nan).T

    def _build_settings(self, shape: tuple[int, int]) -> Settings:
        checks.check_flag(self.repair, "repair")
        tol = checks.check_auto_or_number(self.tol, "tol", zero=False)
        checks.check_stopping(tol or TOL, self.max_iter)
        return Settings(
            rank=checks.check_auto_or_rank(self.rank, min(*shape, RANK_LIMIT)),
            alpha=checks.check_auto_or_number(self.alpha, "alpha", zero=False),
            delta=checks.check_auto_or_number(self.delta, "delta", zero=False, infinite=True)
            or 0.0,
            tol=tol,
            max_iter=int(self.max_iter),
            seed=_draw_seed(self.random_state),
        )

    def _find_roles(self, table: Table) -> Roles:
        group, time = (None if x is None else table.find_column(x) for x in (self.group, self.time))
        if group is not None and group == time:
            raise ValueError(f"group and time both name {table.describe_column(group)}.")
        return Roles(group, time, time is not None and table.kinds[time] == "dates")

    def _build_solver(
        self, series: Series | None
    ) -> Callable[[Cells, list[int], Settings, Array], Result]:
        if checks.check_flag(self.debias, "debias"):
            return partial(fit_table, series=series)
        if series is not None:
            raise ValueError("group and time need debias=True: the convex estimator has neither.")
        from steadyrank.solvers.imputation.convex import fit_convex  # slow to import

        return fit_convex

    def _check_columns(self, table: Table) -> None:
        empty = [j for j, reason in enumerate(self._reasons) if reason == columns.EMPTY]
        if len(empty) == table.shape[1]:
            raise ValueError("Every cell of X is missing, so there is nothing to learn from.")
        if all(self._reasons):
            raise ValueError(
                f"X has no column of numbers or categories: {table.describe_column(0)} "
                f"{self._reasons[0]}."
            )
        if empty:
            warn_user(
                f"There is no value in {table.describe_column(empty[0])} ({len(empty)} such "
                "columns in all), so its missing values stay NaN.",
            )

    def _resolve_bounds(self, table: Table) -> Array:
        """Return a row of lows and one of highs for the numbers, with NaN for "auto"."""
        numeric, ends = (
            columns.list_numeric_columns(self.features_),
            np.full((table.shape[1], 2), np.nan),
        )
        if not isinstance(self.bounds, Mapping):
            ends[:] = check_bounds(self.bounds) or np.nan
            return ends[numeric].T
        for name, bounds in self.bounds.items():
            if (j := table.find_column(name)) not in numeric:
                raise ValueError(
                    f"bounds names {table.describe_column(j)}, which holds no numbers."
                )
            ends[j] = check_bounds(bounds) or np.nan
        return ends[numeric].T

    def _store_result(self, result: Result, settings: Settings, cells: Cells) -> None:
        self.model_, self.spectrum_ = result.model, result.spectrum
        self.rank_ = settings.rank if self.debias and settings.rank is not None else result.rank
        self.alpha_, self.delta_, self.scale_ = result.alpha, result.delta, result.scale
        self.dual_gap_, self.validation_ = result.gap, result.validation
        self.n_iter_ = result.convergence.iterations
        self._profile = build_profile(cells.mask_numbers(result.flags).numbers)
        units = np.array(
            [blur_medians(np.sort(cells.numbers.T)), compute_medians_and_scales(cells.numbers)[1]]
        )
        self.centers_, scales = output.assemble_matrix(self.features_, units, np.nan)
        self.scales_ = np.nan_to_num(scales)

    def _read_table(self, X: Any) -> tuple[Table, Cells, Array]:
        check_is_fitted(self)
        table = Table(X)
        return table, *columns.read_cells(self.features_, table, self._count_rare_cells())

    def _count_rare_cells(self) -> Array:
        """Return each column's training cells whose levels were too rare to keep."""
        counts = np.zeros(self.features_.width, np.int64)
        for j, column in (
            self.features_.categories.items() if self._missing_counts is not None else ()
        ):
            counts[j] = len(self.outliers_) - self._missing_counts[j] - column.counts.sum()
        return counts

    def _compute_flags(self, cells: Cells) -> Array:
        flags = np.empty(cells.numbers.shape, bool)
        self._map_chunks(cells, None, [flags], lambda model, part, _: [model.flag_outliers(part)])
        return flags

    def _get_output_library(self, X: Any) -> str | None:
        plain = output.is_numeric_table(self.features_) and not self._roles.links_rows
        return None if plain else output.get_library(X)

    def _fill_cells(
        self,
        table: Table,
        cells: Cells,
        missing: Array,
        fill: Callable[[TableModel, Cells, int], Cells],
        drawn: bool = False,
    ) -> Cells:
        """Return the numbers after filling, and the codes of the `missing` with -1 elsewhere."""

        def fill_chunk(model: TableModel, part: Cells, first: int) -> Cells:
            inlier_cells = model.mask_outliers(part)
            numbers, codes = fill(model, inlier_cells, first)
            given = (inlier_cells if self.repair else part).numbers
            return Cells(np.where(np.isnan(given), numbers, given), codes)

        rows = np.flatnonzero(
            np.isnan(cells.numbers).any(axis=1) | missing.any(axis=1) | self.repair
        )
        filled = Cells(np.array(cells.numbers), cells.codes.copy())
        series = self._map_chunks(cells, rows, filled, fill_chunk, table if len(rows) else None)
        if series is not None and self.model_.constant is not None:
            unify_groups(cells, filled, series.groups, self.model_.constant, drawn)
        filled.codes[~missing] = -1
        return filled

    def _map_chunks(
        self,
        cells: Cells,
        rows: Array | None,
        results: Any,
        work: Callable[[TableModel, Cells, int], Any],
        table: Table | None = None,
    ) -> Series | None:
        """Write into `results` what `work` makes of a model, some rows and their index among
        `rows`.

        If the `table` is given and its rows depend on each other, all are used. Return their
        series.
        """
        count = len(cells.numbers) if rows is None else len(rows)
        step = max(_CHUNK_ROWS, _CHUNK_CELLS // max(len(self.model_.owners), 1))
        series = None if table is None else self._roles.read_series(self.features_, table)
        parts: list[Any] = [
            slice(k, k + step) if rows is None else rows[k : k + step]
            for k in range(0, count, step)
        ]
        parts = parts if series is None else series.split_rows(step)

        def run_chunk(index: int) -> None:
            chosen = parts[index]
            model = self.model_.select_series(series and series.take_rows(chosen))
            found = work(model, columns.to_doubles(cells, chosen), index * step)
            for result, part in zip(results, found, strict=True):
                result[chosen] = part

        with create_thread_pool(self.n_jobs if len(parts) > 1 else 1) as pool:
            LocalBlocks(range(len(parts)), pool).map(run_chunk)
        return series

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _draw_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    return int(check_random_state(random_state).randint(2**31 - 1))
