"""The effects of analyses of multiple imputations, pooled by Rubin's rules.

With m estimates that have the mean variance U and the variance B between them,

    T = U + (1 + 1/m) B        λ = 1 − U/T        1/df = λ²/(m − 1) + 1/df_observed

where df_observed = (1 − λ) ν (ν + 1)/(ν + 3) for ν degrees of freedom without missing values
(Barnard and Rubin).
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.frames import build_frame
from steadyrank.estimators.multitask.student import build_test_columns


def pool_effects(
    models: Iterable[Any],
    level: float = 0.95,
    backend: str | None = None,
    *,
    scale: str = "response",
) -> Any:
    """Pool the `effects_table` of multi-task models, each fitted to one imputation of a table.

    The result has the same columns, and `missing_information`: the share of each effect's
    information that the missing values have cost.
    """
    terms, columns = compute_pooled_effects(list(models), level, scale)
    return build_frame({"term": terms}, list(columns), list(columns.values()), backend)


def compute_pooled_effects(
    models: list[Any], level: float, scale: str = "response"
) -> tuple[Array, dict[str, Array]]:
    """Return the terms and the columns of `pool_effects`."""
    if (count := len(models)) < 2:
        raise ValueError(f"Pooling needs the models of at least 2 imputations, not {count}.")
    if others := [x for x in models if not hasattr(x, "effects_table")]:
        raise ValueError(f"pool_effects takes multi-task models, not {type(others[0]).__name__}.")
    names, tables = zip(*(model._compute_effects(level, scale) for model in models), strict=True)
    if different := [set(x) ^ set(names[0]) for x in names if not np.array_equal(x, names[0])]:
        raise ValueError(
            "The models must have the same terms in the same order. "
            f"These differ: {sorted(map(str, different[0])) or 'none'}."
        )
    if scale == "link" and len({getattr(model, "link_", None) for model in models}) > 1:
        raise ValueError(
            'The models chose different links. Give them one `link`, or pool with scale="response".'
        )
    stacked = {name: np.array([table[name] for table in tables]) for name in tables[0]}
    between = (1 + 1 / count) * stacked["estimate"].var(axis=0, ddof=1)
    total = np.mean(stacked["std_error"] ** 2, axis=0) + between
    share, complete = (
        (between / (total + 1e-300)).clip(0, 1 - 1e-9),
        stacked["df"].mean(axis=0).clip(max=1e12),
    )
    observed = (1 - share) * complete * (complete + 1) / (complete + 3)
    dof = 1 / (share**2 / (count - 1) + 1 / observed)
    infinite = np.vstack([-1.0 * np.isinf(stacked["lower"]), np.isinf(stacked["upper"])])
    attenuation = float(np.mean([model._list_models()[0].attenuation for model in models]))
    columns = build_test_columns(
        stacked["estimate"].mean(axis=0), np.sqrt(total), dof, infinite, attenuation, level
    )
    return names[0], columns | {
        "between_sd": np.sqrt(np.mean(stacked["between_sd"] ** 2, axis=0)),
        "df": dof,
        "missing_information": share + (1 - share) * 2 / (dof + 3) * (share > 0),
    }
