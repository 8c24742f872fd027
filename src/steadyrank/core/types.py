"""Type aliases shared by every layer."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
