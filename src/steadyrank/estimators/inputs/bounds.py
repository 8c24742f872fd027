"""The `bounds` setting: the range within which predictions must lie."""

import numbers
from typing import Any

import numpy as np

UNBOUNDED = (-np.inf, np.inf)


def check_bounds(bounds: Any) -> tuple[float, float] | None:
    """None for "auto", else the lowest and the highest value. An open end is infinite."""
    if isinstance(bounds, str) and bounds == "auto":
        return None
    if bounds is None:
        return UNBOUNDED
    listed = bounds.tolist() if isinstance(bounds, np.ndarray) else bounds
    if isinstance(listed, tuple | list) and len(listed) == 2:
        ends = [far if end is None else end for end, far in zip(listed, UNBOUNDED, strict=True)]
        if all(isinstance(end, numbers.Real) and not isinstance(end, bool) for end in ends):
            low, high = map(float, ends)
            if low < high:
                return low, high
            raise ValueError(f"The first of the bounds must lie below the second: {bounds!r}.")
    raise ValueError(
        f'bounds must be "auto", None or a pair of numbers such as (0, None), not {bounds!r}.'
    )
