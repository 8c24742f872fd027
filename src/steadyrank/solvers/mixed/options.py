"""The settings of a fit."""

from dataclasses import dataclass

from steadyrank.core.types import Array
from steadyrank.solvers.mixed.inference.results import Request


@dataclass(frozen=True)
class Options:
    """`common` marks the columns of X with one slope for all labels, and `categories` has each
    category's columns. `label_counts` is for each further group. `request` says what is
    reported. `zero` is the response that is 0 in the user's units.

    `curves` marks the columns that may bend, or is None for a linear model. `link` is "auto",
    "identity" or "log", and applies to a Gaussian family. `unshrunk` marks columns with a flat
    prior. The last `product_count` columns are declared interactions. With `task_means`, a
    feature's mean in each task may become a term. `season_lengths` are those that dates suggest.
    """

    common: Array
    label_counts: Array
    request: Request
    zero: float
    rank: int | None
    robust: bool
    tol: float
    max_iter: int
    categories: tuple[slice, ...] = ()
    curves: Array | None = None
    interactions: bool = False
    link: str = "identity"
    unshrunk: Array | None = None
    product_count: int = 0
    task_means: bool = False
    with_effects: bool = True
    season_lengths: tuple[float, ...] = ()
