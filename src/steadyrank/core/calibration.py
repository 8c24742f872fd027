"""The shift of a fit's level that makes its predictions add up to the inliers' responses."""

from typing import Any, Literal

import numpy as np

type LinkName = Literal["identity", "log", "logit"]

# The curvature of a logit or a logarithm changes too much over a longer step.
_MAX_LOGIT_STEP, _MAX_LOG_STEP = 1.0, 3.0


def compute_level_shift(observed: Any, predicted: Any, derivative: Any, link: LinkName) -> Any:
    """Return Newton's step in η, from the totals of the responses, of their predictions, and of
    those predictions' `derivative` in η. It is exact under the identity and the log link.
    """
    if link == "log":
        ratios = (np.maximum(observed, 0) + 1e-300) / (np.maximum(predicted, 0) + 1e-300)
        return np.where(observed > 0, np.log(ratios), 0).clip(-_MAX_LOG_STEP, _MAX_LOG_STEP)
    step = np.where(derivative > 0, observed - predicted, 0) / (derivative + 1e-300)
    return step if link == "identity" else step.clip(-_MAX_LOGIT_STEP, _MAX_LOGIT_STEP)
