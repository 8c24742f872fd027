"""The quantiles of prediction intervals as entries of a declared state."""

from steadyrank.core.noise.quantiles import Quantiles
from steadyrank.core.noise.trend import Trend
from steadyrank.estimators.saving.state import State, has_entries

INTERVAL_SHAPES = {
    **dict.fromkeys(["interval_knots", "interval_centres", "interval_scales"], "interval_knots?"),
    "residual_quantiles": "_?",
    "lowest_response": "number?",
}


def write_intervals(quantiles: Quantiles | None) -> State:
    if quantiles is None:
        return dict.fromkeys(INTERVAL_SHAPES)
    values = *quantiles.trend, quantiles.table, quantiles.lowest
    return dict(zip(INTERVAL_SHAPES, values, strict=True))


def read_intervals(state: State) -> Quantiles | None:
    *trend, table, lowest = (state[name] for name in INTERVAL_SHAPES)
    return Quantiles(Trend(*trend), table, lowest) if has_entries(state, INTERVAL_SHAPES) else None
