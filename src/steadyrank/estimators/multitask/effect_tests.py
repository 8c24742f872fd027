"""Contrasts, joint tests and marginal means, all from the one covariance of the effects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import fdtrc

from steadyrank.core.linalg import clip_eigenvalues
from steadyrank.core.types import Array
from steadyrank.estimators.design.contrasts import Contrasts
from steadyrank.estimators.display.text import format_label
from steadyrank.estimators.frames import build_frame
from steadyrank.estimators.inputs.checks import build_unknown_error, check_level
from steadyrank.estimators.multitask import interactions, results
from steadyrank.estimators.multitask.reference_grid import build_reference_grid
from steadyrank.estimators.multitask.student import build_test_columns
from steadyrank.estimators.multitask.tables import Tables
from steadyrank.solvers.mixed.inference.results import Effects, JointEffects

# Each of their 1,225 pairs takes a double integral.
MAX_PAIRWISE_MEANS = 50


class EffectTests(Tables):
    def get_effects_covariance(self, backend: str | None = None, *, scale: str = "response") -> Any:
        """The covariance of the estimates of `effects_table`, with a row and a column a term."""
        effects, joint = self._get_joint_effects(scale)
        self._warn_of_effects()
        shown, mask = slice(not self._scaling.intercept, None), 1 + 0 * effects.estimates
        terms, covariance = self._list_terms()[shown], joint.covariance * np.outer(mask, mask)
        return build_frame({"term": terms}, terms.tolist(), covariance[shown, shown], backend)

    def compute_contrast(
        self,
        weights: Mapping[str, float],
        level: float = 0.95,
        backend: str | None = None,
        *,
        scale: str = "response",
    ) -> Any:
        """Return one row with the columns of `effects_table`, for a weighted sum of its terms."""
        check_level(level)
        effects, joint = self._get_joint_effects(scale)
        row = self._build_contrast(weights)
        self._warn_of_effects()
        columns = self._test_rows(effects, row, *_combine_effects(effects, joint, row), level)
        # The effects' correlations between tasks are the fit's.
        model = self._list_models()[0]
        contrasts = model.expand_contrasts(
            self._scaling.build_reporting_matrix(Contrasts(self.features_))
        )
        sds = np.sqrt(model.prior.task.compute_contrast_variances(contrasts)) + 1e-300
        variance = model.prior.task.compute_contrast_variances(
            row * effects.between_sd[0] / sds @ contrasts
        )
        dof = columns.pop("df")
        columns |= {"between_sd": np.sqrt(variance), "df": dof}
        if np.isnan(effects.estimates[row[0] != 0]).any():
            columns = {name: np.full(1, np.nan) for name in columns}
        name = " ".join(f"{weight:+g} {term}" for term, weight in weights.items())
        return build_frame(
            {"contrast": np.array([name], object)}, list(columns), list(columns.values()), backend
        )

    def compute_anova(self, backend: str | None = None, *, scale: str = "response") -> Any:
        """Return an F test of type III for each feature and each of `interactions`.

        The columns are `f`, `df_numerator`, `df_denominator` and `p_value`. A feature is averaged
        evenly over the levels of a category that it interacts with, and taken at 0 of a number.
        """
        terms, columns = self._run_joint_tests(scale)
        self._warn_of_effects()
        return build_frame({"term": terms}, list(columns), list(columns.values()), backend)

    def compute_marginal_means(
        self,
        column: Any,
        at: Mapping[Any, Any] | None = None,
        pairwise: bool = False,
        level: float = 0.95,
        backend: str | None = None,
    ) -> Any:
        """A typical task's prediction for each level of `column`, or each combination of a list.

        Other numbers are at their means and other categories are averaged evenly, unless `at` gives
        a value. A numeric `column` takes a list of values from `at`. The columns are `estimate`,
        `std_error`, `lower`, `upper` and `df`. Counts and classes keep their log scales.

        With `pairwise`, the rows are the differences, and have a `p_value`. It and the limits have
        Tukey's adjustment for all pairs.
        """
        check_level(level)
        effects, joint = self._get_joint_effects("link")
        keys, terms = build_reference_grid(self.features_, self._scaling, column, at or {})
        self._warn_of_effects()
        rows, estimates, covariance = self._estimate_means(effects, joint, terms)
        logged, count = self._list_models()[0].response is not None, len(rows)
        if not pairwise:
            columns = self._test_rows(
                effects, rows, estimates, covariance.diagonal(), level, strict=True
            )
            del columns["p_value"]
            if logged:
                with np.errstate(over="ignore"):  # with 1 degree of freedom a limit may be infinite
                    columns |= {x: np.exp(columns[x]) for x in ("estimate", "lower", "upper")}
                columns["std_error"] = columns["std_error"] * columns["estimate"]
            return build_frame(keys, list(columns), list(columns.values()), backend)
        if not 1 < count <= MAX_PAIRWISE_MEANS:
            raise ValueError(f"pairwise needs 2 to {MAX_PAIRWISE_MEANS} means, not {count:,}.")
        slopes = np.ones(count)
        if logged:
            estimates = slopes = np.exp(estimates)
        first, second = np.triu_indices(count, 1)
        signs = np.eye(count)[first] - np.eye(count)[second]
        variances = np.vecdot(signs * slopes @ covariance, signs * slopes)
        arguments = signs * slopes @ rows, signs @ estimates, variances, level
        columns = self._test_rows(effects, *arguments, strict=True, mean_count=count)
        cells = [" ".join(map(format_label, cell)) for cell in zip(*keys.values(), strict=True)]
        names = np.array(
            [f"{cells[a]} - {cells[b]}" for a, b in zip(first, second, strict=True)], object
        )
        return build_frame({"contrast": names}, list(columns), list(columns.values()), backend)

    def _get_joint_effects(self, scale: str) -> tuple[Effects, JointEffects]:
        effects = self._get_effects(scale)
        if effects.joint is None:
            raise results.NoUncertaintyError(
                "This model was saved by steadyrank 0.2.0, which kept no covariance of the "
                "effects. Fit it again."
            )
        return effects, effects.joint

    def _run_joint_tests(self, scale: str) -> tuple[Array, dict[str, Array]]:
        effects, joint = self._get_joint_effects(scale)
        tests = interactions.list_tests(self.features_, self._scaling.pairs)
        pairs = zip(tests, joint.test_dof.T, strict=True)
        rows = np.reshape(
            [_run_f_test(effects, joint, x.hypothesis, *dof) for x, dof in pairs], (-1, 4)
        )
        columns = dict(zip(("f", "df_numerator", "df_denominator", "p_value"), rows.T, strict=True))
        columns["df_numerator"] = columns["df_numerator"].astype(np.int64)
        return np.array([x.name for x in tests], object), columns

    def _build_contrast(self, weights: Mapping[str, float]) -> Array:
        if not isinstance(weights, Mapping):
            raise TypeError(f"A contrast is a dict from terms to weights, not {weights!r}.")
        terms, first = self._list_terms().tolist(), int(not self._scaling.intercept)
        row = np.zeros((1, len(terms)))
        for term, weight in weights.items():
            if term not in terms[first:]:
                raise build_unknown_error("term", term, terms[first:])
            row[0, terms.index(term, first)] = weight
        if not (np.isfinite(row).all() and row.any()):
            raise ValueError(
                f"A contrast needs finite weights that are not all 0, not {weights!r}."
            )
        return row

    def _estimate_means(
        self, effects: Effects, joint: JointEffects, terms: Array
    ) -> tuple[Array, Array, Array]:
        """Return the rows of `terms` as contrasts of the effects, with estimates and their
        covariance.

        What the curves add to the linear summary has the covariance of the fit's posterior.
        """
        scaling, contrasts, model = self._scaling, Contrasts(self.features_), self._list_models()[0]
        slopes, products = (
            terms[:, contrasts.kept],
            interactions.list_reported_products(contrasts, scaling.pairs)[1],
        )
        rows = np.column_stack(
            [np.full(len(terms), 1.0 * scaling.intercept), slopes, slopes[:, products].prod(axis=2)]
        )
        estimates, covariance = (
            rows @ np.nan_to_num(effects.estimates),
            rows @ joint.covariance @ rows.T,
        )
        if (curves := model.curves) is not None:
            design, columns = (
                curves.basis.expand_design(scaling.scale_features(terms), None),
                np.append(model.list_mean_columns(), curves.basis.list_time_columns()),
            )
            design[:, columns] = curves.means[columns]
            linear = rows @ model.expand_contrasts(scaling.build_reporting_matrix(contrasts))
            change = design @ model.covariance @ design.T - linear @ model.covariance @ linear.T
            estimates += (design - linear) @ model.mean
            covariance += clip_eigenvalues(model.prior.dispersion * change)
        return rows, estimates, covariance

    def _test_rows(
        self,
        effects: Effects,
        rows: Array,
        estimates: Array,
        variances: Array,
        level: float,
        *,
        strict: bool = False,
        mean_count: int = 2,
    ) -> dict[str, Array]:
        """With `strict`, a row that depends on how aliased terms are resolved is NaN."""
        assert effects.joint is not None
        known = np.where(
            strict & _project_rows(effects.joint.null_space, rows).any(axis=0), np.nan, 1
        )
        dof, moves = (
            effects.compute_dof(rows) * known,
            _project_rows(effects.joint.separation, rows),
        )
        errors, attenuation = np.sqrt(variances.clip(0)) * known, self._list_models()[0].attenuation
        columns = build_test_columns(
            estimates * known, errors, dof, moves, attenuation, level, mean_count
        )
        return columns | {"df": dof}


def _combine_effects(effects: Effects, joint: JointEffects, rows: Array) -> tuple[Array, Array]:
    return rows @ np.nan_to_num(effects.estimates), np.vecdot(rows @ joint.covariance, rows)


def _project_rows(directions: Array, rows: Array) -> Array:
    """Return each row's change along each direction, as 0 where it is only rounding error."""
    moves = directions @ rows.T
    return moves * (np.abs(moves) > 1e-6 * np.abs(directions) @ np.abs(rows.T))


def _run_f_test(
    effects: Effects, joint: JointEffects, hypothesis: Array, dof: float, sandwich_dof: float
) -> list[float]:
    """The sandwich's part of the covariance is noisy in every direction, as in Hotelling's T²."""
    covariance, estimates = (
        hypothesis @ joint.covariance @ hypothesis.T,
        hypothesis @ np.nan_to_num(effects.estimates),
    )
    errors = np.sqrt(covariance.diagonal()) + 1e-300
    values, vectors = np.linalg.eigh(covariance / errors / errors[:, None])
    kept = values > 1e-10
    if not (rank := int(kept.sum())):
        return [np.nan, 0, np.nan, np.nan]
    reduced = max(sandwich_dof - rank + 1, min(sandwich_dof, 1))
    f = (
        np.sum((estimates / errors @ vectors[:, kept]) ** 2 / values[kept])
        / rank
        * reduced
        / sandwich_dof
    )
    dof = 1 / (1 / dof + 1 / reduced - 1 / sandwich_dof)
    return [f, rank, dof, fdtrc(rank, dof, f)]
