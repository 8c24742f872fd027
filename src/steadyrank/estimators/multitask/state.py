"""What a saved multi-task model holds. `solution_state` has the solvers' results."""

from dataclasses import astuple, replace
from operator import attrgetter
from typing import Any

import numpy as np

from steadyrank.estimators.design.repair_state import REPAIRS
from steadyrank.estimators.means import MEANS
from steadyrank.estimators.multitask import solution_state
from steadyrank.estimators.multitask.roles import Roles
from steadyrank.estimators.multitask.scaling import TaskScaling
from steadyrank.estimators.multitask.times import TimeScale
from steadyrank.estimators.saving.parts import COLUMNS, FEATURES, VALIDATION
from steadyrank.estimators.saving.state import Part, State, declare_attributes, declare_optional

_UNITS = {
    "term_centres": "terms",
    "term_factors": "terms",
    "response_offset": "number",
    "has_intercept": "number",
    "product_terms": "_ pair",
    "time_origin": "number",
    "time_step": "number",
}
_units_of = attrgetter(
    "centres", "factors", "offset", "intercept", "pairs", "time.origin", "time.step"
)


def _read_scaling(state: State) -> dict[str, Any]:
    *fields, origin, step = (state[name] for name in _UNITS)
    scaling = replace(TaskScaling(*fields), time=TimeScale(origin, step))
    if scaling.pairs.shape[1] != 2 or not np.isin(scaling.pairs, range(len(scaling.factors))).all():
        raise ValueError("its 'product_terms' are not pairs of its terms")
    return {"_scaling": scaling}


_SCALING = Part(
    ("_scaling",),
    _UNITS,
    lambda model: dict(zip(_UNITS, _units_of(model._scaling), strict=True)),
    _read_scaling,
)
_OUTPUTS = Part(
    ("_columns",),
    {"output_task_codes": "_?"},
    lambda model: {"output_task_codes": model._columns},
    lambda state: {"_columns": state["output_task_codes"]},
)
_COLUMNS = (
    "task_position",
    "group_columns",
    "exposure_column",
    "trials_column",
    "offset_column",
    "common_columns",
    "time_column",
    "time_is_date",
)
_ROLES = Part(
    ("_roles",),
    dict.fromkeys(_COLUMNS, "number?") | {"group_columns": "any", "common_columns": "any"},
    lambda model: dict(zip(_COLUMNS, astuple(model._roles), strict=True)),
    lambda state: {"_roles": Roles(*(state[name] for name in _COLUMNS))},
)
# A row's weight reveals the size of its residual, so `weights_` is never written.
_WEIGHTS = Part(("weights_",), {}, lambda model: {}, lambda state: {"weights_": None})

REGRESSOR = (
    *COLUMNS,
    FEATURES,
    VALIDATION,
    _SCALING,
    _OUTPUTS,
    _ROLES,
    MEANS,
    REPAIRS,
    declare_attributes(tasks="tasks", task_sizes="tasks", task_scores="tasks", outlier_tasks="_"),
    declare_attributes(
        coef="tasks ...", intercept="tasks ...", coef_names="slopes", outliers="...?"
    ),
    declare_attributes(basis="slopes _", rank="number", spectrum="_", scale="number"),
    declare_attributes(method="any", group_labels="groups _", n_iter="number"),
    declare_optional(anchor_coef="tasks ...", objective="number"),
    declare_optional(subspace_penalty="number", correction_penalty="number"),
    solution_state.SOLUTIONS,
    _WEIGHTS,
)
CLASSIFIER = (*REGRESSOR, declare_attributes(classes="_"))
