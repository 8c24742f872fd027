"""The elastic net's penalty."""

from typing import NamedTuple


class Mix(NamedTuple):
    """The penalty is α · (`l1` ‖β‖₁ + `l2` ‖β‖²/2)."""

    l1: float
    l2: float


LASSO = Mix(1.0, 0.0)
