"""The style of all plots, set on each axis so that the user's `rcParams` are unchanged."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from steadyrank.core.types import Array
from steadyrank.estimators.display.describe import get_job
from steadyrank.estimators.display.text import format_value
from steadyrank.report.scales import format_percent

# Blue and orange are distinguishable under every common colour vision deficiency.
INLIER_COLOR, OUTLIER_COLOR, MUTED_COLOR, TEXT_COLOR = "#2f6fb0", "#d9590a", "#aab3bd", "#333c46"
DIVERGING_COLORMAP = LinearSegmentedColormap.from_list(
    "steadyrank", ["#17487a", "#6fa3d3", "#f7f7f5", "#f0a060", "#a83c00"]
).with_extremes(bad="#b5b2ad")
MAX_TICKS = 30
_PANEL_COLUMNS = 2
_MAX_PERCENT_TICKS = 7
_ROUND_INCREASES = np.outer(10.0 ** np.arange(-12, 7), [1, 2, 3, 4, 5, 6, 8]).ravel()
_ROUND_DECREASES = np.append(_ROUND_INCREASES[_ROUND_INCREASES < 1], [0.9, 0.95, 0.99])


def require_job(model: Any, plot_name: str, *jobs: str) -> str:
    """Return the job of `model`, or raise TypeError if it is not in `jobs`."""
    job = get_job(model)
    if job not in jobs:
        raise TypeError(f"plots.{plot_name} does not apply to a {type(model).__name__}.")
    return job


def create_axes(count: int = 1) -> Any:
    """Return `count` axes in a new pyplot figure, which a notebook displays automatically."""
    from matplotlib import pyplot

    return pyplot.subplots(1, count, figsize=(7.5, 4), layout="constrained")[1]


def create_panels(count: int) -> list[Axes]:
    from matplotlib import pyplot

    column_count, row_count = min(count, _PANEL_COLUMNS), -(-count // _PANEL_COLUMNS)
    figure = pyplot.figure(figsize=(7 * column_count, 3.6 * row_count), layout="constrained")
    return [figure.add_subplot(row_count, column_count, k + 1) for k in range(count)]


def set_title(ax: Axes, title: str, padding: float | None = None) -> None:
    font: dict[str, Any] = {"fontsize": 11, "fontweight": "bold", "color": TEXT_COLOR}
    ax.set_title(title, loc="left", pad=padding, parse_math=False, **font)


def set_percent_ticks(ax: Axes) -> None:
    """Label an x-axis of log ratios with round percentages."""
    low, high = ax.get_xlim()
    # From 0 outwards, each tick is the first round percentage at least `spacing` from the last.
    ticks, spacing = [0.0], (high - low) / _MAX_PERCENT_TICKS
    for candidates in (np.log1p(_ROUND_INCREASES), np.log1p(-_ROUND_DECREASES)):
        previous = 0.0
        for candidate in candidates:
            if abs(candidate - previous) >= spacing and low <= candidate <= high:
                ticks.append(previous := candidate)
    ticks = sorted(tick for tick in ticks if low <= tick <= high)
    if len(ticks) < 3:  # a short range, far from 0
        ticks = np.linspace(low, high, 5)[1:-1].tolist()
    ax.set_xticks(ticks, [format_percent(tick) for tick in ticks])


def format_axes(ax: Axes, title: str, xlabel: str, ylabel: str, *, grid: bool = True) -> None:
    set_title(ax, title)
    ax.set_xlabel(xlabel, color=TEXT_COLOR, fontsize=9.5, parse_math=False)
    ax.set_ylabel(ylabel, color=TEXT_COLOR, fontsize=9.5, parse_math=False)
    ax.tick_params(which="both", color=MUTED_COLOR, labelcolor=TEXT_COLOR, labelsize=8.5)
    ax.spines[:].set_color(MUTED_COLOR)
    ax.spines[["top", "right"] if grid else slice(None)].set_visible(False)
    if grid:
        ax.grid(axis="y", color=MUTED_COLOR, alpha=0.3, linewidth=0.6)
        ax.set_axisbelow(True)


def add_legend(ax: Axes, handles: Sequence[Any] | None = None) -> None:
    """Add a legend above the axes, where it covers no data. Labels are not parsed as math.

    Each of the `handles` is listed, even if its label starts with an underscore.
    """
    legend = ax.legend(
        *([] if handles is None else [handles, [handle.get_label() for handle in handles]]),
        loc="lower right",
        bbox_to_anchor=(1, 0.99),
        ncols=3,
        frameon=False,
        fontsize=8.5,
        borderaxespad=0,
        handletextpad=0.4,
        columnspacing=1,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    for handle in legend.legend_handles:
        if isinstance(handle, Line2D):
            handle.set(alpha=1, markersize=5)


def set_tick_labels(
    axis: Any, labels: Sequence[Any] | Array | None, limit: int = MAX_TICKS
) -> None:
    """Label the ticks 0, 1, ... as plain text, or remove them if there are more than `limit`."""
    if labels is None:
        axis.set_major_locator(MaxNLocator(integer=True))
    elif len(labels) > limit:
        axis.set_ticks([])
    else:
        texts = [format_value(label, 22) for label in labels]
        overlaps = (
            axis.axis_name == "x" and max(map(len, texts), default=0) * len(texts) > 2.2 * limit
        )
        rotation = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if overlaps else {}
        axis.set_ticks(range(len(texts)), texts, parse_math=False, **rotation)


def draw_heat_map(ax: Axes, values: Array, limit: float) -> Any:
    """Draw `values` on a colour scale from −`limit` to `limit`, with NaN in grey."""
    return ax.imshow(
        values,
        cmap=DIVERGING_COLORMAP,
        vmin=-limit,
        vmax=limit,
        aspect="auto",
        interpolation="nearest",
    )


def add_colorbar(image: Any, ax: Any, label: str) -> None:
    colorbar = image.axes.figure.colorbar(image, ax=ax, fraction=0.04, pad=0.02, extend="both")
    colorbar.set_label(label, color=TEXT_COLOR, fontsize=9)
    colorbar.ax.tick_params(color=MUTED_COLOR, labelcolor=TEXT_COLOR, labelsize=8.5)
    colorbar.outline.set_visible(False)


def estimate_value_limit(values: Array) -> float:
    """Return the 98% quantile of the nonzero magnitudes, so that outliers do not set the scale."""
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.quantile(magnitudes, 0.98)) if len(magnitudes) else 1.0


def select_evenly_spaced(count: int, limit: int) -> Array:
    """Return at most `limit` evenly spaced indices in `range(count)`."""
    return np.linspace(0, count - 1, min(count, limit)).round().astype(int)
