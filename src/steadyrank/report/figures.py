"""The report's plots as inline SVG, in one layout for wide screens and one for narrow ones."""

import base64
import io
import logging
import warnings
from html import escape
from typing import Any

from steadyrank.estimators.display.describe import get_job
from steadyrank.estimators.display.jobs.groups import get_noun
from steadyrank.report.plot_content import has_content

_WIDTH_INCHES = 8.4
_GRIDS = {"before_after": (1, 2), "forecasts": (2, 2)}
_TALL_PLOTS = "forecasts", "coefficients", "before_after", "suspect_cells"
_CAPTIONS = {
    "effects": "Each effect is for a comparable rise: two standard deviations of a number, as "
    "given beside its name, or the step to a category. A dot is the overall effect, and its line "
    "the interval: one that crosses 0 could be chance. Any grey band shows how far single {many} "
    "range around it.",
    "curves": "The line is a typical {one} with the other features at their averages, and the band "
    "is for its shape. Any points are rows, less what the rest of the model explains. Orange ones "
    "are flagged, and a triangle lies beyond the axis.",
    "forecasts": "Four {many} at most, from the lowest to the highest. The blue line is the "
    "forecast if the features stay as they last were, and a band holds 90% of new values. An "
    "orange cross is a flagged row.",
    "ranked_groups": "Each estimate allows for how few rows it rests on. Where two lines overlap "
    "by much, their order could be chance.",
    "task_distances": "Any {one} above the dashed line responds to the features unlike the other "
    "{many}, so it leans on its own rows.",
    "residuals": "Each point is one row of the data. Orange ones are too far from the "
    "model to be noise.",
    "before_after": "A part of the matrix. Grey cells were not observed.",
    "suspect_cells": "Orange cells are higher than the rest of their row suggests, and blue ones "
    "lower. A cross marks a flagged cell. Grey cells have no score.",
    "coefficients": "How each feature moves the prediction.",
    "spectrum": "How strong each hidden direction is. The model keeps the blue ones.",
    "task_spectrum": "A pattern is a set of effects that rise and fall together between {many}. "
    "The model shares the blue ones, and lets each {one} differ in the rest on its own.",
    "validation_curve": "The settings that were tried, and the one that the model chose.",
}


def render_figure(name: str, model: Any, *data: Any, row_count: int = 0, **options: Any) -> str:
    """Return the plot `name`, or "" if it has no content.

    An exception gives a warning and a message in place of the plot, so that the fit is not lost.
    `row_count` sets the height of a plot that has a line for each label.
    """
    title, caption = name.replace("_", " "), _CAPTIONS[name]
    if get_job(model) == "multitask":
        caption = _CAPTIONS.get(f"task_{name}", caption).format(**get_noun(model)._asdict())
    try:
        if not has_content(name, model, data, options):
            return ""
        wide, narrow = _draw_images(name, model, data, row_count, options)
    except Exception as error:
        message = f"The report's plot of {title} could not be drawn: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        return f"<p><small>{escape(message)}</small></p>"
    return (
        f'<figure><picture><source media="screen and (max-width: 36rem)" srcset="{narrow}">'
        f'<img alt="Plot: {title}" src="{wide}"></picture>'
        f"<figcaption>{caption}</figcaption></figure>"
    )


def _draw_images(
    name: str, model: Any, data: tuple[Any, ...], row_count: int, options: dict[str, Any]
) -> tuple[str, str]:
    """Return the wide and the narrow image. The browser renders their text, in any script."""
    # Without a writable home Matplotlib works, but logs a warning while it is being imported.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    import matplotlib
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.figure import Figure

    from steadyrank.report import effect_plots, narrow_layout, plots

    height = 4.4 if name in _TALL_PLOTS and get_job(model) != "lasso" else 3.4
    if row_count:
        height = 1.1 + 0.18 * min(row_count + 1, effect_plots.MAX_ROWS)
    with matplotlib.rc_context(), warnings.catch_warnings():
        # The user's matplotlibrc may ask for TeX, or for images in files of their own.
        matplotlib.rcdefaults()
        matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": name})
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((_WIDTH_INCHES, height), dpi=150, layout="constrained")
        FigureCanvasSVG(figure)
        axes = figure.subplots(*_GRIDS.get(name, (1, 1)))
        panels = list(figure.axes)
        getattr(plots, name)(model, *data, ax=axes, **options)
        wide = _encode_svg(figure)
        narrow_layout.apply_layout(figure, panels)
        return wide, _encode_svg(figure)


def _encode_svg(figure: Any) -> str:
    buffer = io.BytesIO()
    figure.canvas.print_svg(buffer, metadata={"Date": None})  # `savefig` would draw twice
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
