"""The duality gap, for either penalty.

With weights w that sum to 1, the dual of  min Σ w huber_δ(y − XB − b) + α ‖B‖  is

    max Σ w (u y − u²/2)    over  |u| ≤ δ,  Σ w u = 0,  ‖Xᵀ(w u)‖_dual ≤ α.

The clipped residuals, scaled down until they are feasible, are the dual point.
"""

from steadyrank.core.jit import kernel
from steadyrank.core.losses import compute_huber_loss, compute_huber_slope
from steadyrank.core.types import Array

# A gradient this small, next to the one at zero, is rounding. It lets α = 0 converge.
ROUNDING = 1e-11
_FEASIBILITY_FACTOR = 10.0


@kernel
def compute_relative_gap(
    residuals: Array,
    weights: Array,
    delta: float,
    penalty: float,
    alignment: float,
    shrink: float,
    floor: float,
) -> float:
    """Return the gap over the objective, at the dual point u = `shrink` · clip(residuals, ±δ).

    `penalty` is α ‖B‖, `alignment` is ⟨B, Xᵀ(w clip(residuals))⟩, and the intercept must be
    optimal. An objective below `floor` counts as `floor`.

    Huge outliers inflate the objective until any B has a small relative gap. Pulling them in to
    10 δ leaves the minimiser as it is, so the larger of the two problems' gaps is returned.
    """
    gap, objective, beyond = penalty - shrink * alignment, penalty, 0.0
    for i in range(len(residuals)):
        near = compute_huber_slope(residuals[i], _FEASIBILITY_FACTOR * delta)
        slope = compute_huber_slope(near, delta)
        objective += weights[i] * compute_huber_loss(near, delta)
        gap += weights[i] * (1 - shrink) * slope * (near - 0.5 * (1 + shrink) * slope)
        beyond += weights[i] * slope * (residuals[i] - near)
    objective = max(objective, floor, 1e-300)
    return max(gap / objective, (gap + (1 - shrink) * beyond) / (objective + beyond), 0.0)


def compute_feasible_share(dual_norm: float, alpha: float) -> float:
    """Return the factor that brings a gradient of this dual norm within α."""
    return 1.0 if dual_norm <= alpha else alpha / dual_norm
