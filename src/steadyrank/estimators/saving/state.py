"""The declared state of an estimator: what a model file holds, by name and by shape.

An estimator's `_state` is a tuple of `Part`s. Each declares some entries as `name="shape"`:

    "number"        a number              "any"          any value that the codec knows
    "tasks terms"   an array, or a list of arrays. An axis has one length wherever its name
                    occurs in the file, except for the axis `_`. A last `...` allows further axes.

A shape that ends in `?` also allows None. Every entry must be in the file, even one that is None.
"""

import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

State = dict[str, Any]


@dataclass(frozen=True)
class Part:
    """`write` gives the entries in `shapes` for a model, and `read` gives back its `attributes`.

    `read` may leave out an attribute that the model does not have.
    """

    attributes: tuple[str, ...]
    shapes: Mapping[str, str]
    write: Callable[[Any], State]
    read: Callable[[State], dict[str, Any]]


def declare_attributes(**shapes: str) -> Part:
    """Return each attribute `name_` as the entry `name`."""
    return Part(
        tuple(f"{name}_" for name in shapes),
        shapes,
        lambda model: {name: getattr(model, f"{name}_") for name in shapes},
        lambda state: {f"{name}_": state[name] for name in shapes},
    )


def declare_optional(**shapes: str) -> Part:
    """`declare_attributes` for attributes that not every model has.

    In the file they are then None.
    """
    return Part(
        tuple(f"{name}_" for name in shapes),
        {name: f"{shape}?" for name, shape in shapes.items()},
        lambda model: {name: vars(model).get(f"{name}_") for name in shapes},
        lambda state: {f"{name}_": state[name] for name in shapes if state[name] is not None},
    )


def write_state(model: Any) -> State:
    """Return the declared state of a fitted model."""
    declared = {name for part in model._state for name in part.attributes}
    for name in vars(model):
        if name.endswith("_") and name not in declared:
            raise TypeError(f"{name} cannot be saved: it is not part of a {type(model).__name__}.")
    state = {
        k: drop_transient(value) for part in model._state for k, value in part.write(model).items()
    }
    check_state(model._state, state)
    return state


def read_state(model: Any, state: State) -> None:
    """Make an unfitted model the one that `state` describes."""
    check_state(model._state, state)
    for part in model._state:
        vars(model).update(part.read(state))


def check_state(parts: Iterable[Part], state: State) -> None:
    """Refuse a state with an entry too few or too many, or with one of the wrong shape."""
    shapes = {name: shape for part in parts for name, shape in part.shapes.items()}
    for name in sorted(state.keys() - shapes.keys()):
        raise ValueError(f"it sets {name!r}, which is not fitted state")
    lengths: dict[str, int] = {}
    for name, shape in shapes.items():
        if name not in state or (state[name] is None and not shape.endswith("?")):
            raise ValueError(f"it lacks {name!r}")
        if state[name] is not None and not _has_shape(
            state[name], shape.rstrip("?").split(), lengths
        ):
            raise ValueError(f"its {name!r} does not have the shape ({shape.rstrip('?')})")


def drop_transient(value: Any) -> Any:
    """None for what has no meaning in another process: a random stream, or data on a cluster."""
    passing = isinstance(value, np.random.Generator | np.random.RandomState)
    return None if passing or hasattr(value, "__dask_graph__") else value


def has_entries(state: State, names: Iterable[str]) -> bool:
    """Return whether these entries are there. They must all be, or none."""
    absent = {name: state[name] is None for name in names}
    if len(set(absent.values())) > 1:
        raise ValueError(f"it lacks {max(absent, key=absent.__getitem__)!r}")
    return not any(absent.values())


def _has_shape(value: Any, axes: list[str], lengths: dict[str, int]) -> bool:
    if axes == ["any"]:
        return True
    if axes == ["number"]:
        return isinstance(value, numbers.Real | np.bool_)
    if isinstance(value, list):
        items = all(_has_shape(item, axes[1:] or ["any"], lengths) for item in value)
        return items and _has_same_lengths(axes[:1], (len(value),), lengths)
    if not isinstance(value, np.ndarray):
        return False
    if axes[-1] == "...":
        axes = axes[:-1] + ["_"] * (value.ndim - len(axes) + 1)
    return value.ndim == len(axes) and _has_same_lengths(axes, value.shape, lengths)


def _has_same_lengths(axes: list[str], shape: tuple[int, ...], lengths: dict[str, int]) -> bool:
    pairs = zip(axes, shape, strict=True)
    return all(axis == "_" or lengths.setdefault(axis, length) == length for axis, length in pairs)
