"""What a saved model holds of its `Repairs`."""

from typing import Any

import numpy as np

from steadyrank.estimators.design.repairs import Repairs
from steadyrank.estimators.saving.records import (
    PROFILE_SHAPES,
    add_prefix,
    build_normal_shapes,
    mark_optional,
    read_normal,
    read_optional,
    write_normal,
    write_optional,
)
from steadyrank.estimators.saving.state import Part, State, has_entries
from steadyrank.solvers.features.cleaning import Cleaner
from steadyrank.solvers.features.filling import Filler
from steadyrank.solvers.features.wide import ColumnRules
from steadyrank.solvers.imputation.marginals import Marginals
from steadyrank.solvers.imputation.rules import Rules
from steadyrank.solvers.profile import Profile

_FILLER = {
    "centres": "fill_terms",
    "units": "fill_terms",
    "indicators": "_ _",
    "grouped": "number",
    "shifts": "pair ruled",
}
_MARGINALS = dict.fromkeys(Marginals._fields, "ruled") | {"atoms": "ruled pair"}


def _write_repairs(model: Any) -> State:
    repairs = model._repairs
    filler, wide = repairs.cleaner and repairs.cleaner.filler, repairs.column_rules
    owner = repairs.cleaner or wide
    return {
        "repaired_rows": repairs.rows,
        "wrong_cells": repairs.cells,
        "feature_gaps": repairs.missing_counts,
        "rule_columns": wide and wide.columns,
        "rule_medians": wide and wide.medians,
        **add_prefix("fill", {name: getattr(filler, name, None) for name in _FILLER}),
        **write_normal("fill", filler and filler.normal),
        **write_optional("fill_marginal", Marginals, filler and filler.marginals),
        **write_optional("rule", Rules, owner and owner.rules),
        **write_optional("profile", Profile, repairs.profile),
    }


def _read_repairs(state: State) -> dict[str, Any]:
    filler, cleaner, wide, cells = None, None, None, state["wrong_cells"]
    if has_entries(state, add_prefix("fill", _FILLER)):
        centres, units, indicators, grouped, shifts = (state[f"fill_{name}"] for name in _FILLER)
        marginals = read_optional(state, "fill_marginal", Marginals)
        filler = Filler(
            centres, units, indicators, grouped, read_normal(state, "fill"), shifts, marginals
        )
    if rules := read_optional(state, "rule", Rules):
        if has_entries(state, ["rule_columns", "rule_medians"]):
            wide = ColumnRules(state["rule_columns"], rules, state["rule_medians"])
        else:
            cleaner = Cleaner(rules, filler)
    cells = np.empty((0, 2), np.int64) if cells is None else cells
    # An expectation reveals the rest of its row, so it is never written.
    expected, profile = np.full(len(cells), np.nan), read_optional(state, "profile", Profile)
    own = state["repaired_rows"], cells, expected, state["feature_gaps"]
    return {"_repairs": Repairs(*own, cleaner, profile, wide)}


REPAIRS = Part(
    ("_repairs",),
    mark_optional(
        {
            "repaired_rows": "number",
            "wrong_cells": "_ _",
            "feature_gaps": "columns",
            "rule_columns": "ruled",
            "rule_medians": "ruled",
            **add_prefix("fill", _FILLER),
            **build_normal_shapes("fill", "fill_terms"),
            **add_prefix("fill_marginal", _MARGINALS),
            **add_prefix("rule", dict.fromkeys(Rules._fields, "pair ruled")),
            **PROFILE_SHAPES,
        }
    ),
    _write_repairs,
    _read_repairs,
)
