"""`multitask` on a file of multiple imputations."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from steadyrank.cli.files import columns
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.files.writer import write_arrays
from steadyrank.cli.jobs.run import Run
from steadyrank.cli.jobs.samples import Samples, take_rows
from steadyrank.cli.options import Cluster, Terms
from steadyrank.cli.terminal import print_message
from steadyrank.estimators.display.jobs.groups import LEVEL
from steadyrank.estimators.display.summary import Fact, Listing, Summary
from steadyrank.estimators.inputs.labels import encode_labels
from steadyrank.estimators.multitask.pooling import compute_pooled_effects

# What `impute --draws` calls its last column. The second is for a table that has the first.
DRAW_NAMES = "draw", "imputation_draw"
# Copies of a table agree in at least this share of their targets.
_MIN_AGREEMENT = 0.1


def refuse_unpooled_draws(sheet: Sheet, terms: Terms) -> None:
    """Refuse a sheet that is several copies of one table, numbered as `impute --draws` does."""
    for j in (j for j, name in enumerate(sheet.names) if name in DRAW_NAMES):
        if (column := columns.read_numeric_columns(sheet, [j]).get(j)) is None or not 1 < (
            count := column.values[-1]
        ) <= sheet.row_count:
            continue
        size = sheet.row_count // int(count)
        if not np.array_equal(column.values, np.arange(1, count + 1).repeat(size)):
            continue
        texts = sheet.fetch_columns(
            *(
                f"coalesce({sheet.build_text_sql(sheet.find_column(x))}, '')"
                for x in (terms.task, terms.target)
            )
        )
        tasks, targets = (np.mean(x[:size] == x[size : 2 * size]) for x in texts)
        if tasks > 1 - _MIN_AGREEMENT and targets >= _MIN_AGREEMENT:
            raise ValueError(
                f"{sheet.title} holds {count:.0f} imputations of one table. Fitted as one, its "
                f"standard errors would be too small. Give --draw {sheet.names[j]} to pool them, "
                "or rename that column if it means something else."
            )


def refuse_single_model_options(run: Run, cluster: Cluster) -> None:
    """Refuse what would describe one imputation alone."""
    given = [option for option, path in run.paths.items() if path and option != "--effects"]
    if given or cluster.is_requested or run.results.compare:
        subject = given[0] if given else "A cluster" if cluster.is_requested else "--compare"
        raise ValueError(
            f"{subject} is for one model, but --draw fits one to each imputation. "
            "Use --effects or --json."
        )


def pool_draws(model: Any, samples: Samples, sheet: Sheet, draw: str, run: Run) -> None:
    column = columns.read_labels(sheet, sheet.find_column(draw))
    if column.missing_mask.any():
        raise ValueError(
            f"{sheet.describe_cell(int(column.missing_mask.argmax()), column.index)}, but it needs "
            "a draw."
        )
    codes, models = encode_labels(column.values[samples.rows], draw)[1], []
    for rows in (np.flatnonzero(codes == k) for k in range(codes.max() + 1)):
        X = replace(samples, X=take_rows(samples.X, rows)).build_typed_inputs()
        models.append(
            clone(model).fit(
                X, samples.y[rows], None if samples.weights is None else samples.weights[rows]
            )
        )
    terms, table = compute_pooled_effects(models, LEVEL)
    for message in dict.fromkeys(x for each in models for x in each._list_caveats()):
        print_message("warning", message)
    if destination := run.get_table_path("--effects"):
        write_arrays({"term": terms} | table, destination)
    run.summary = Summary(
        type(model).__name__,
        "Pooled effects",
        f"One model was fitted to each of {len(models)} imputations, and Rubin's rules pool them. "
        f"Intervals are at {LEVEL:.0%}.",
        (
            Fact("n_draws", "Draws", len(models)),
            Fact("n_rows", "Rows in each", len(codes) // len(models)),
        ),
        (Listing("effects", "Effects", "", {"term": terms} | table),),
    )
