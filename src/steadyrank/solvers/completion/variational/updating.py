"""New entries for a fitted model. A line's posterior is its prior for them.

The rank, the scale, the population's priors and the noise model stay as they are.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from steadyrank.core.iterate import Convergence, run_iterations
from steadyrank.core.types import Array
from steadyrank.solvers.completion.entries import Lines, Triples
from steadyrank.solvers.completion.factors import BIASES
from steadyrank.solvers.completion.layout import build_row_block
from steadyrank.solvers.completion.model import LowRankModel, Margin
from steadyrank.solvers.completion.variational.posterior import Plan, Side, solve_lines
from steadyrank.solvers.completion.variational.refit import CHANGE

# On a line's mean squared change of its fitted values, over the noise variance.
_TOL = 1e-4
# Sweeps of both sides. A further one changes the error of new entries by less than 0.1%.
_SWEEPS = 4


def fit_rows(
    model: LowRankModel, priors: Margin, triples: Triples, max_iter: int
) -> tuple[Margin, Convergence]:
    """Fit new rows against the unchanged columns. No row's result depends on the others."""
    rows, columns = _as_prior(priors), model.columns.to_side()
    block = build_row_block(
        model.standardize_entries(triples), (len(rows.noise) - 1, len(columns.noise))
    )
    plan, rule = Plan(0, BIASES + model.rank, False, 1, False), model.detector.rule
    _warm_up(model, block, rows, columns, plan)

    def run_steps(block: Lines) -> Iterator[tuple[None, float]]:
        counts = np.diff(block.starts[::2])
        active = np.arange(len(counts))
        damping, last = np.ones(len(counts)), np.full(len(counts), np.inf)
        while True:
            found = solve_lines(block, _take_lines(rows, active), columns, rule, plan)
            change = found.moved / np.maximum(counts[active], 1)
            # A row that does not slow down has an entry that goes in and out of its fit.
            damping = damping * np.where(change < last, 1, 0.5)
            for old, new in ((rows.factors, found.factors), (rows.variances, found.variances)):
                old[active] += damping[:, None] * (new - old[active])
            moved = change * damping**2
            yield None, float(moved.max())
            moving = moved > _TOL
            block = block.select_entries(np.repeat(moving, counts[active]))
            block = block._replace(starts=block.starts[np.append(np.repeat(moving, 2), True)])
            active, damping, last = active[moving], damping[moving], change[moving]

    end = run_iterations(run_steps(block), CHANGE, _TOL, max_iter)[1]
    factors = rows.factors.astype(priors.factors.dtype)
    return replace(priors, factors=factors, variances=rows.variances), end


def absorb_entries(model: LowRankModel, triples: Triples) -> LowRankModel:
    """Return the model with the lines of these entries updated. Other lines are not visited."""
    margins = model.rows, model.columns
    touched, codes = zip(*(np.unique(triples[s], return_inverse=True) for s in (0, 1)), strict=True)
    sides = [_as_prior(margins[s].take_lines(touched[s])) for s in (0, 1)]
    codes, (*_, values, weights) = (
        [x.astype(np.int32) for x in codes],
        model.standardize_entries(triples),
    )
    blocks = [
        build_row_block(
            Triples(codes[s], codes[1 - s], values, weights), (len(touched[s]), len(touched[1 - s]))
        )
        for s in (0, 1)
    ]
    for sweep in range(_SWEEPS):
        rule = replace(model.detector, use_cauchy=model.detector.use_cauchy or not sweep).rule
        for s in (0, 1):
            plan = Plan(s, BIASES + model.rank, False, 1, False)
            found = solve_lines(blocks[s], sides[s], sides[1 - s], rule, plan)
            sides[s] = sides[s]._replace(factors=found.factors, variances=found.variances)
    rows, columns = (
        replace(x, factors=x.factors.copy(), variances=x.variances.copy()) for x in margins
    )
    for margin, lines, side in zip((rows, columns), touched, sides, strict=True):
        margin.factors[lines], margin.variances[lines] = side.factors, side.variances
    return replace(model, rows=rows, columns=columns)


def _as_prior(margin: Margin) -> Side:
    """Return a copy of the lines, each with its own present state as its prior."""
    side = margin.to_side()
    with np.errstate(divide="ignore"):
        precisions = 1 / side.variances
    return side._replace(
        factors=side.factors.copy(),
        variances=side.variances.copy(),
        noise=side.noise.copy(),
        trend=np.zeros(2),
        means=side.factors,
        precisions=precisions,
    )


def _take_lines(side: Side, lines: Array) -> Side:
    names = "factors", "variances", "noise", "means", "precisions"
    return side._replace(**{name: getattr(side, name)[lines] for name in names})


def _warm_up(model: LowRankModel, block: Lines, rows: Side, columns: Side, plan: Plan) -> None:
    """Start new rows with Cauchy's weights, and set their noise levels."""
    usual, parts = rows.noise.copy(), slice(BIASES, BIASES + model.rank)
    for detector in (replace(model.detector, use_cauchy=True), model.detector, model.detector):
        found = solve_lines(block, rows, columns, detector.rule, plan._replace(rounds=2))
        rows.factors[:-1], rows.variances[:-1] = found.factors, found.variances
        if detector is model.detector:
            # A row that is large as a whole tends to be noisy in proportion, not an outlier.
            sizes = np.vecdot(rows.factors[:, parts] ** 2, rows.precisions[:, parts])
            rows.noise[:] = usual * np.maximum(sizes / max(model.rank, 1), 1)
