"""A multi-task model's results as labelled tables."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from steadyrank.core.types import Array
from steadyrank.estimators.design.contrasts import Contrasts
from steadyrank.estimators.design.features import Features
from steadyrank.estimators.frames import build_frame
from steadyrank.estimators.inputs.checks import check_choice, check_level
from steadyrank.estimators.multitask import results
from steadyrank.estimators.multitask.interactions import list_reported_products
from steadyrank.estimators.multitask.roles import Roles
from steadyrank.estimators.multitask.scaling import TaskScaling
from steadyrank.estimators.multitask.student import build_test_columns
from steadyrank.estimators.warn import warn_user
from steadyrank.solvers.mixed.inference.results import Effects
from steadyrank.solvers.mixed.model import MixedModel
from steadyrank.solvers.mixed.terms import embed_contrasts
from steadyrank.solvers.mixed.time.process import NAMES
from steadyrank.solvers.multitask.solution import TaskSolution

_RESERVED = "term", "class", "estimate", "deviation", "lower", "upper", "rank"
_MAX_NAMED = 10


class Tables:
    """`backend` is "pandas", "polars" or "pyarrow": by default, the first that is installed.

    pandas gets the labels as its index, and the others get them as columns.
    """

    tasks_: Array
    coef_: Array
    intercept_: Array
    coef_names_: list[str]
    classes_: Array
    scale_: float
    standardize: bool
    features_: Features
    group_labels_: list[Array]
    _roles: Roles
    _scaling: TaskScaling
    _solutions: list[TaskSolution]

    def effects_table(
        self, level: float = 0.95, backend: str | None = None, *, scale: str = "response"
    ) -> Any:
        """Return the population's effect of each feature, after the intercept.

        The columns are `estimate`, `std_error`, the ends `lower` and `upper` of an interval at this
        `level`, the `p_value` of no effect, `between_sd`, the standard deviation of the effect
        between tasks, and the degrees of freedom `df`. A category is set against its column's first
        level. For counts the effects are on the log of the mean, and for two classes on the
        log-odds.

        The effect of a feature that bends is its average slope over the training rows. Under a
        Gaussian log link it is in y's units too, unless `scale` is "link".
        """
        terms, columns = self._compute_effects(level, scale)
        self._warn_of_effects()
        return build_frame(
            {"term": terms}, list(columns), np.column_stack(list(columns.values())), backend
        )

    def task_effects(
        self, level: float = 0.95, backend: str | None = None, *, group: Any = None
    ) -> Any:
        """A row for each task and term: the `estimate`, its `deviation` from a typical task's, and
        the ends `lower` and `upper` of an interval for the estimate.

        With `group`, one of `other_groups`, it is a row for each label of that column instead.
        """
        keys, columns = self._compute_task_effects(level, self._find_group_number(group))
        return build_frame(keys, list(columns), np.column_stack(list(columns.values())), backend)

    def coef_table(self, standard_errors: bool = False, backend: str | None = None) -> Any:
        """Return the coefficients, with a row a task and a column a feature.

        With `standard_errors`, the table holds those in place of the coefficients.
        """
        check_is_fitted(self)
        values = np.concatenate([self.intercept_[..., None], self.coef_], axis=-1)
        if standard_errors:
            values = results.stack_classes(self._compute_standard_errors())
        columns = ["intercept", *self.coef_names_]
        return build_frame(
            self._build_task_keys(1), columns, values.reshape(-1, len(columns)), backend
        )

    def get_variance_components(self, backend: str | None = None) -> Any:
        """Return the standard deviation `sd` of each random effect, and of the `residual` noise.

        A grouping's row is for its intercepts, and "group:feature" for its slopes. With more than
        two classes, each is the root mean square over the classes. With `time`, "month level" and
        "shop:month level" are the common and the tasks' own moves in one step, on the link's scale.
        """
        check_is_fitted(self)
        results.get_variances(self._solutions[0])
        names = [self._get_column_name(self._roles.task, "task")]
        names += map(self._get_group_name, range(len(self.group_labels_)))
        between, terms = self._compute_between_sd(), self._list_terms()
        components, values = [], []
        for k, (name, sds) in enumerate(zip(names, between, strict=True)):
            for j in np.flatnonzero(self._mark_varying_terms(k)):
                components.append(f"{name}:{terms[j]}" if j else name)
                values.append(sds[j])
        for name, sd in self._list_process_components():
            components.append(name)
            values.append(sd)
        keys = {"component": np.array([*components, "residual"], object)}
        return build_frame(keys, ["sd"], np.array([*values, self.scale_])[:, None], backend)

    @property
    def seasons_(self) -> Array:
        """With `time`, the length of each season in the model: in days for dates, else in its
        units.
        """
        check_is_fitted(self)
        paths = [x.path for x in self._list_models() if x.path]
        return self._scaling.time.step * paths[0].lengths if paths else np.zeros(0)

    def _list_process_components(self) -> Iterator[tuple[str, float]]:
        """Yield the standard deviations of the common process and of the tasks', over one step."""
        models = self._list_models()
        pairs = [
            (x.prior.dispersion, x.path.process, x.prior.process)
            for x in models
            if x.path and x.prior.process
        ]
        if pairs:
            variances = np.mean([[d * x.variances for x in both] for d, *both in pairs], axis=0)
            time, task = (
                self._get_column_name(self._roles.time, "time"),
                self._get_column_name(self._roles.task, "task"),
            )
            for prefix, own in zip((time, f"{task}:{time}"), variances, strict=True):
                yield from ((f"{prefix} {x}", v**0.5) for x, v in zip(NAMES, own, strict=True) if v)

    @property
    def group_sd_(self) -> Array:
        """The standard deviation of the intercepts in each of `other_groups`."""
        check_is_fitted(self)
        return self._compute_between_sd()[1:, 0] if self.group_labels_ else np.zeros(0)

    @property
    def _has_effects(self) -> bool:
        (first, *others), model = self._solutions, self._solutions[0].shared.model
        return bool(not others and first.variances and model and model.effects)

    def _compute_standard_errors(self) -> Array:
        contrasts = self._scaling.build_reporting_matrix(Contrasts(self.features_))
        return results.compute_standard_errors(self._solutions, contrasts)

    def _list_models(self) -> list[MixedModel]:
        return [x.shared.model for x in self._solutions if x.shared.model is not None]

    def _compute_between_sd(self) -> Array:
        """Return a row for the tasks and each further group, and a column for each term."""
        contrasts, variances = self._scaling.build_reporting_matrix(Contrasts(self.features_)), []
        for model in self._list_models():
            prior = model.prior
            own = [
                prior.dispersion * x.compute_contrast_variances(model.expand_contrasts(contrasts))
                for x in (prior.task, *prior.groups)
            ]
            effects = model.response.effects if model.response else model.effects
            variances.append(own if effects is None else effects.between_sd**2)
        return np.sqrt(np.mean(variances, axis=0))

    def _mark_varying_terms(self, grouping: int) -> Array:
        """Return which reported terms vary by the tasks (0) or by a further group (from 1)."""
        contrasts = self._scaling.build_reporting_matrix(Contrasts(self.features_))
        models = self._list_models()
        columns = np.concatenate([x.prior.terms[1 + grouping].columns for x in models])
        if (curves := models[0].curves) is not None:  # an added column counts as its feature
            owners = np.append(np.arange(contrasts.shape[1]), curves.basis.factors[:, 0, 0])
            columns = owners[columns]
        return embed_contrasts(contrasts, columns).any(axis=1)

    def _get_effects(self, scale: str = "response") -> Effects:
        check_is_fitted(self)
        check_choice(scale, "scale", ("response", "link"))
        results.get_variances(self._solutions[0])
        model = self._list_models()[0]
        if len(self._solutions) > 1:
            raise results.NoUncertaintyError(
                "Overall effects need two classes. Fit the two that you want to compare."
            )
        if model.effects is None:
            raise results.NoUncertaintyError(
                "This model was saved by steadyrank 0.1.0, which kept no overall effects. Fit it"
                " again."
            )
        effects = (
            model.response.effects if scale == "response" and model.response else model.effects
        )
        shift = self._scaling.offset * (np.arange(len(effects.estimates)) == 0)
        return effects._replace(estimates=effects.estimates + shift)

    def _compute_effects(
        self, level: float, scale: str = "response"
    ) -> tuple[Array, dict[str, Array]]:
        check_level(level)
        effects, shown = self._get_effects(scale), slice(not self._scaling.intercept, None)
        moves = (
            np.zeros((0, len(effects.dof))) if effects.joint is None else effects.joint.separation
        )
        columns = build_test_columns(*effects[:3], moves, self._list_models()[0].attenuation, level)
        columns |= {"between_sd": effects.between_sd[0], "df": effects.dof}
        return self._list_terms()[shown], {name: column[shown] for name, column in columns.items()}

    def _warn_of_effects(self) -> None:
        for message in self._list_caveats():
            warn_user(message)

    def _list_caveats(self) -> list[str]:
        """Return messages that name the terms which the data do not determine."""
        effects, terms, messages = self._get_effects(), self._list_terms(), []
        aliased = np.isnan(effects.estimates)
        aliased[0] &= self._scaling.intercept
        if aliased.any():
            messages.append(
                f"No effect is estimated for {format_names(terms[aliased])}: constant, or "
                "determined by earlier columns, whose effects include that part."
            )
        if effects.joint is not None and len(effects.joint.separation):
            messages.append(
                f"The responses are separated, as by a level with no event, so one limit of "
                f"{format_names(terms[effects.joint.separation.any(axis=0)])} is infinite. The "
                "estimate is only a finite stand-in; rely on the other limit."
            )
        return messages

    def _compute_task_effects(
        self, level: float, group: int | None
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the effects of the tasks, or of the further group with this number."""
        check_level(level)
        errors = results.stack_classes(self._compute_standard_errors())
        shown = slice(not self._scaling.intercept, None)
        contrasts = Contrasts(self.features_)
        means = np.array([results.summarize_typical_task(solution) for solution in self._solutions])
        overall = np.column_stack(self._scaling.report_coefficients(means, contrasts))
        if self._has_effects and not np.isnan(own := self._get_effects().estimates[shown]).any():
            overall[:, shown] = own
        if group is None:
            (keys, estimates), errors = self._compute_task_estimates(), errors[..., shown].ravel()
            deviations = estimates - np.tile(overall[:, shown].ravel(), len(self.tasks_))
        else:
            varying, parts = self._mark_varying_terms(1 + group), []
            for model in self._list_models():
                columns, posterior = model.prior.groups[group].columns, model.groups[group]
                design = model.expand_contrasts(self._scaling.build_reporting_matrix(contrasts))
                # Under a Gaussian log link, to first order at the mean response.
                factor = model.response.coef[0] if model.response else 1.0
                reported = factor * embed_contrasts(design, columns)[varying].T
                parts.append([posterior.means @ reported, posterior.variances @ reported**2])
            deviations, variances = np.transpose(parts, (1, 2, 0, 3))
            estimates, errors = (
                (deviations + overall[:, varying]).ravel(),
                np.sqrt(variances).ravel(),
            )
            deviations, terms = deviations.ravel(), self._list_terms()[varying]
            keys = self._build_keys(
                self._get_group_name(group), self.group_labels_[group], len(terms)
            )
            keys["term"] = np.resize(terms, len(errors))
        radius = ndtri((1 + level) / 2) * errors
        return keys, {
            "estimate": estimates,
            "deviation": deviations,
            "lower": estimates - radius,
            "upper": estimates + radius,
        }

    def _compute_task_estimates(self) -> tuple[dict[str, Array], Array]:
        shown = slice(not self._scaling.intercept, None)
        estimates = np.concatenate([self.intercept_[..., None], self.coef_], axis=-1)[..., shown]
        terms = self._list_terms()[shown]
        keys = self._build_task_keys(len(terms)) | {"term": np.resize(terms, estimates.size)}
        return keys, estimates.ravel()

    def _find_group_number(self, group: Any) -> int | None:
        check_is_fitted(self)
        if group is None:
            return None
        names = self.features_.names or range(self.features_.width)
        group_names = self._roles.get_group_names(self.features_.names)
        members = tuple(group) if isinstance(group, tuple | list) else (group,)
        for k, positions in enumerate(self._roles.groups):
            columns = tuple(names[j] for j in positions)
            if members in (columns, positions, (group_names[k],)) or (group,) == columns:
                return k
        raise ValueError(f"{group!r} is not one of other_groups.")

    def _compute_feature_sizes(self) -> Array:
        """Return a comparable rise of each term: twice a number's standard deviation, and 1 for a
        level, for a feature of zeros and ones, and for every term without `standardize`.
        """
        features, factors, means = self.features_, self._scaling.factors, self._scaling.centres
        numbers = ~np.isin(features.list_term_columns(), list(features.categories)) & (factors > 0)
        # Only zeros and ones have the variance mean × (1 − mean).
        numbers &= self.standardize & ~np.isclose(means * (1 - means) * factors**2, 1, rtol=1e-9)
        contrasts = Contrasts(features)
        sizes = (2 / np.where(numbers, factors, 2))[contrasts.kept]
        products = list_reported_products(contrasts, self._scaling.pairs)[1]
        return np.append(sizes, sizes[products].prod(axis=1))

    def _list_terms(self) -> Array:
        return np.array(["intercept", *self.coef_names_], object)

    def _get_column_name(self, position: int | None, default: str) -> str:
        names = self.features_.names
        name = default if names is None or position is None else str(names[position])
        return f"{name}_" if name in _RESERVED else name

    def _get_group_name(self, group: int) -> str:
        names = self.features_.names
        name = f"group{group}" if names is None else self._roles.get_group_names(names)[group]
        return f"{name}_" if name in _RESERVED else name

    def _build_task_keys(self, repeats: int) -> dict[str, Array]:
        return self._build_keys(
            self._get_column_name(self._roles.task, "task"), self.tasks_, repeats
        )

    def _build_keys(self, name: str, labels: Array, repeats: int) -> dict[str, Array]:
        count = len(self._solutions)
        keys = {name: labels.repeat(count * repeats)}
        if count > 1:
            keys["class"] = np.tile(self.classes_.repeat(repeats), len(labels))
        return keys


def format_names(terms: Array) -> str:
    rest = f" and {len(terms) - _MAX_NAMED:,} more" if len(terms) > _MAX_NAMED else ""
    return ", ".join(map(repr, terms[:_MAX_NAMED])) + rest
