"""What a saved imputer holds: moments, coefficients and curves, and no cell of the table.

The axis `numbers` runs over the columns of numbers, and `terms` over those and the indicators of
the levels. A record such as `Marginals` has an entry for each field, and a list of them a list.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from steadyrank.estimators.imputation.rows import Roles
from steadyrank.estimators.saving.parts import COLUMNS, FEATURES, PROFILE, VALIDATION
from steadyrank.estimators.saving.records import (
    NOISE_SHAPES,
    add_prefix,
    build_normal_shapes,
    mark_optional,
    read_noise,
    read_normal,
    read_optional,
    read_record,
    read_records,
    write_noise,
    write_normal,
    write_optional,
    write_records,
)
from steadyrank.estimators.saving.state import Part, State, declare_attributes
from steadyrank.solvers.imputation.categories import Classifier
from steadyrank.solvers.imputation.dependence import Dependence
from steadyrank.solvers.imputation.marginals import Marginals, build_linear_marginals
from steadyrank.solvers.imputation.model import TableModel
from steadyrank.solvers.imputation.ranges import Ranges
from steadyrank.solvers.imputation.ridge import Ridge
from steadyrank.solvers.imputation.rules import Rules
from steadyrank.solvers.imputation.scatter import Scatter
from steadyrank.solvers.imputation.screen import Screen
from steadyrank.solvers.imputation.uncertainty import Uncertainty

_RIDGE = dict.fromkeys(["terms", "mean", "centres", "scales"], "_")
_RIDGE |= dict.fromkeys(["precision", "hinges", "coefficients", "limits"], "_ _")
_UNCERTAINTY = dict.fromkeys(Uncertainty._fields, "_ _")
_SCATTER = {"atom": "_", "chances": "_ _", "scales": "_ _", "quantiles": "_"}
# The noise of the whole table has this number among the columns' own.
_TABLE = -1


_SHAPES = {
    **add_prefix("marginal", dict.fromkeys(Marginals._fields, "numbers") | {"atoms": "numbers _"}),
    **add_prefix("standard", dict.fromkeys(["centres", "units"], "numbers")),
    **add_prefix("range", dict.fromkeys(Ranges._fields, "numbers")),
    **dict.fromkeys(["value_counts", "believed_residuals", "unexplained_variances"], "numbers"),
    "indicators": "_ _",
    "blend": "_ numbers",
    **mark_optional(add_prefix("rule", dict.fromkeys(Rules._fields, "pair numbers"))),
    **{
        k: x
        for view in ("screen", "bent", "straight")
        for k, x in build_normal_shapes(view, "terms").items()
    },
    "noise_columns": "noise_models",
    **NOISE_SHAPES,
    "ridge_columns": "ridges",
    **add_prefix("ridge", _RIDGE, "ridges"),
    **add_prefix("scatter", _SCATTER, "ridges"),
    **add_prefix("uncertainty", _UNCERTAINTY, "ridges"),
    **add_prefix("classifier", _RIDGE | _UNCERTAINTY, "text_columns"),
    "classifier_powers": "text_columns",
    **add_prefix(
        "dependence", {"mean": "terms", "covariances": "three terms terms"}, "dependences"
    ),
    "dependence_step": "dependences",
    "group_constants": "_?",
    "exact_relations": "numbers _?",
}


def write_model(model: TableModel) -> State:
    screen = model.screen
    noise = ({_TABLE: screen.table_noise} if screen.table_noise else {}) | screen.column_noise
    views = {"screen": screen.normal, "bent": model.transformed, "straight": model.linear}
    return {
        **add_prefix("marginal", screen.marginals._asdict()),
        **add_prefix(
            "standard", {"centres": model.standard.centres, "units": model.standard.units}
        ),
        **add_prefix("range", model.ranges._asdict()),
        "value_counts": screen.counts,
        "believed_residuals": screen.inlier_radii,
        "unexplained_variances": model.noise,
        "indicators": screen.indicators,
        "blend": model.blend,
        **write_optional("rule", Rules, model.rules),
        **{k: x for view in views.items() for k, x in write_normal(*view).items()},
        "noise_columns": np.array(list(noise), np.int64),
        **write_noise(list(noise.values())),
        "ridge_columns": np.array(list(model.ridges), np.int64),
        **write_records("ridge", Ridge, model.ridges.values()),
        **write_records("scatter", Scatter, model.scatters.values()),
        **write_records("classifier", Ridge, (x.ridge for x in model.classifiers)),
        **write_records("uncertainty", Uncertainty, model.uncertainties.values()),
        **write_records("classifier", Uncertainty, (x.uncertainty for x in model.classifiers)),
        "classifier_powers": np.array([x.power for x in model.classifiers]),
        **write_records("dependence", Dependence, model.dependences),
        "dependence_step": np.array([x.step for x in model.dependences]),
        "group_constants": model.constant,
        "exact_relations": model.relations,
    }


def _read_model(state: State) -> TableModel:
    records = partial(read_records, state)

    def key_by_column(name: str, values: Iterable[Any]) -> dict[int, Any]:
        return dict(zip(state[name].tolist(), values, strict=True))

    noise = key_by_column("noise_columns", read_noise(state, len(state["noise_columns"])))
    if len(state["screen_mean"]) != len(state["value_counts"]) + len(state["indicators"]):
        raise ValueError("its 'indicators' and its numbers are not its terms")
    screen = Screen(
        read_record(state, "marginal", Marginals),
        state["indicators"],
        read_normal(state, "screen"),
        state["value_counts"],
        state["believed_residuals"],
        noise.pop(_TABLE, None),
        noise,
    )
    classifiers = records("classifier", Ridge), records("classifier", Uncertainty)
    return TableModel(
        screen,
        build_linear_marginals(state["standard_centres"], state["standard_units"]),
        read_normal(state, "bent"),
        read_normal(state, "straight"),
        state["blend"],
        state["unexplained_variances"],
        read_record(state, "range", Ranges),
        key_by_column("ridge_columns", records("ridge", Ridge)),
        key_by_column("ridge_columns", records("scatter", Scatter)),
        key_by_column("ridge_columns", records("uncertainty", Uncertainty)),
        list(map(Classifier, *classifiers, state["classifier_powers"].tolist(), strict=True)),
        read_optional(state, "rule", Rules),
        tuple(records("dependence", Dependence)),
        state["group_constants"],
        state["exact_relations"],
    )


IMPUTER = (
    *COLUMNS,
    FEATURES,
    VALIDATION,
    PROFILE,
    Part(
        ("model_",), _SHAPES, lambda x: write_model(x.model_), lambda s: {"model_": _read_model(s)}
    ),
    Part(
        ("_reasons", "_missing_counts"),
        {"unfilled_reasons": "columns", "gap_counts": "columns?"},
        lambda model: {"unfilled_reasons": model._reasons, "gap_counts": model._missing_counts},
        lambda state: {
            "_reasons": state["unfilled_reasons"],
            "_missing_counts": state["gap_counts"],
        },
    ),
    Part(
        ("_roles",),
        {"role_group": "number?", "role_time": "number?", "role_dated": "number"},
        lambda model: add_prefix("role", model._roles._asdict()),
        lambda state: {"_roles": read_record(state, "role", Roles)},
    ),
    # What `set_output` leaves on a transformer.
    Part(
        ("_sklearn_output_config",),
        {"output_config": "any?"},
        lambda model: {"output_config": vars(model).get("_sklearn_output_config")},
        lambda s: {"_sklearn_output_config": s["output_config"]} if s["output_config"] else {},
    ),
    declare_attributes(spectrum="_", centers="columns", scales="columns", outliers="_ columns"),
    declare_attributes(
        **dict.fromkeys(["rank", "alpha", "delta", "scale", "dual_gap", "n_iter"], "number")
    ),
)
