"""Warnings that point at the user's own line, however deep in the library they arise."""

import sys
import warnings
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from steadyrank.core.iterate import Convergence

# These stand between the user and us in a pipeline, a search or a `with` block.
_LIBRARIES = ("steadyrank", "sklearn", "joblib", "contextlib")
_SEEN: dict[str, dict[Any, Any]] = {}


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the nearest frame outside steadyrank and scikit-learn."""
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    # `warnings.warn` would add its registry to that frame's globals, perhaps in a loop over them.
    index = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", "<string>")
    warnings.warn_explicit(message, category, *index, registry=_SEEN.setdefault(index[0], {}))


def warn_if_unconverged(convergence: Convergence, who: str) -> None:
    """A `ConvergenceWarning` unless the loop converged."""
    if not convergence.converged:
        stalled = convergence.status == "stalled"
        advice = "More iterations would not help." if stalled else "Raise max_iter or tol."
        warn_user(
            f"{who} {'stalled' if stalled else 'stopped'} after {convergence.iterations} "
            f"iterations with a {convergence.measure} of {convergence.reached:.3g}; "
            f"{convergence.requested:.3g} was requested. {advice}",
            ConvergenceWarning,
        )
