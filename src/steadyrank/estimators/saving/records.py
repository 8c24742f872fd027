"""The solvers' records as entries of a declared state: one for each field, under a prefix."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from steadyrank.core.noise.mixtures import NODES
from steadyrank.core.noise.model import NoiseModel
from steadyrank.core.noise.tails import Tails
from steadyrank.core.noise.ties import Ties
from steadyrank.core.noise.trend import Trend
from steadyrank.estimators.saving.state import State, has_entries
from steadyrank.solvers.imputation.chain import Chain
from steadyrank.solvers.imputation.factors import Factors
from steadyrank.solvers.imputation.settings import Normal


def add_prefix(prefix: str, fields: Mapping[str, Any], axis: str = "") -> State:
    """Values or shapes under their entries' names. Shapes may gain a first `axis`."""
    return {f"{prefix}_{name}": f"{axis} {x}" if axis else x for name, x in fields.items()}


def write_records(prefix: str, kind: Any, records: Iterable[Any]) -> State:
    """Named tuples of one `kind`, as a list for each field."""
    records = list(records)
    return {f"{prefix}_{name}": [getattr(x, name) for x in records] for name in kind._fields}


def read_record(state: State, prefix: str, kind: Any) -> Any:
    return kind(*(state[f"{prefix}_{name}"] for name in kind._fields))


def write_optional(prefix: str, kind: Any, record: Any) -> State:
    """Return a named tuple of this `kind`, or None for each of its fields."""
    return add_prefix(prefix, {name: getattr(record, name, None) for name in kind._fields})


def read_optional(state: State, prefix: str, kind: Any) -> Any:
    present = has_entries(state, [f"{prefix}_{name}" for name in kind._fields])
    return read_record(state, prefix, kind) if present else None


def mark_optional(shapes: Mapping[str, str]) -> dict[str, str]:
    return {name: f"{shape.rstrip('?')}?" for name, shape in shapes.items()}


def read_records(state: State, prefix: str, kind: Any) -> list[Any]:
    """Return the records that `write_records` wrote."""
    return list(map(kind, *read_record(state, prefix, kind), strict=True))


PROFILE_SHAPES = mark_optional(
    add_prefix(
        "profile",
        {
            "counts": "profiled",
            "knots": "profiled knots",
            "shares": "profiled pair knots",
            "modes": "profiled",
            "range": "profiled pair",
        },
    )
)
_NOISE = {"resolution": "number", "atoms": "any"} | dict.fromkeys(Trend._fields, "_")
NOISE_SHAPES = {
    **add_prefix("noise", _NOISE | dict.fromkeys(Tails._fields, "noise_nodes"), "noise_models"),
    "noise_nodes": "noise_nodes",
}


def write_noise(models: list[NoiseModel]) -> State:
    return {
        **write_records("noise", Ties, (model.ties for model in models)),
        **write_records("noise", Trend, (model.trend for model in models)),
        **write_records("noise", Tails, (model.tails for model in models)),
        "noise_nodes": NODES,
    }


def read_noise(state: State, count: int) -> list[NoiseModel]:
    """Return the `count` models, with their tails on today's grid."""
    ties, trends, tails = (read_records(state, "noise", kind) for kind in (Ties, Trend, Tails))
    if len(ties) != count:
        raise ValueError(f"its 'noise_resolution' does not have the shape ({count})")
    tails = [Tails(*(np.interp(NODES, state["noise_nodes"], y) for y in x)) for x in tails]
    return list(map(NoiseModel, ties, trends, tails, strict=True))


def build_normal_shapes(prefix: str, axis: str) -> State:
    """Return the shapes of a normal distribution with a full or a low-rank covariance."""
    shapes = {"mean": axis, "precision": f"{axis} {axis}?", "loadings": f"{axis} _?"}
    return add_prefix(prefix, shapes | {"noise": f"{axis}?"})


def write_normal(prefix: str, normal: Normal | None) -> State:
    return add_prefix(
        prefix, {x: getattr(normal, x, None) for x in (*Chain._fields, *Factors._fields)}
    )


def read_normal(state: State, prefix: str) -> Normal:
    kind = Factors if has_entries(state, [f"{prefix}_loadings", f"{prefix}_noise"]) else Chain
    if not has_entries(state, [f"{prefix}_{name}" for name in kind._fields]):
        raise ValueError(f"it lacks '{prefix}_mean'")
    return read_record(state, prefix, kind)
