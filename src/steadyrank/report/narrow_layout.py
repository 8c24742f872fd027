"""The layout of a finished figure for a phone's screen."""

import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator

from steadyrank.report import style

# At this width, text has about its nominal size on a phone.
_WIDTH_INCHES, _PANEL_HEIGHT_INCHES = 4.2, 2.6
_LINE_CHARACTERS, _LEGEND_POINTS = 32, 18
# Horizontal tick labels with more characters in all would overlap.
_MAX_TICK_CHARACTERS = 26


def apply_layout(figure: Figure, panels: list[Axes]) -> None:
    """Stack the visible `panels`, put each title above its legend, and wrap long texts."""
    height, visible = figure.get_figheight() + 0.5, [x for x in panels if x.get_visible()]
    if len(panels) > 1:
        grid, height = figure.add_gridspec(len(visible)), _PANEL_HEIGHT_INCHES * len(visible)
        for panel in set(panels) - set(visible):
            panel.remove()
        for index, panel in enumerate(visible):
            panel.set_subplotspec(grid[index])
    figure.set_size_inches(_WIDTH_INCHES, height)
    for panel in visible:
        title = textwrap.fill(panel.get_title("left"), _LINE_CHARACTERS)
        style.set_title(panel, title, _LEGEND_POINTS if panel.get_legend() else None)
        panel.xaxis.label.set_text(textwrap.fill(panel.get_xlabel(), _LINE_CHARACTERS))
        if isinstance(panel.xaxis.get_major_locator(), AutoLocator):
            panel.locator_params("x", nbins=4)
        elif sum(len(x.get_text()) for x in panel.get_xticklabels()) > _MAX_TICK_CHARACTERS:
            for label in panel.get_xticklabels():
                label.set(rotation=90, ha="right", va="center", rotation_mode="anchor")
