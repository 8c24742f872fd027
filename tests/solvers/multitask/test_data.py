import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from steadyrank.core.families import GAUSSIAN
from steadyrank.solvers.multitask.data import TaskBlock, compute_starts

SEEDS = st.integers(0, 10**6)


def make_random_block(rng, width=4):
    sizes = rng.integers(1, 12, 5)
    X = rng.standard_normal((sizes.sum(), width))
    X[:, -1] = X[:, 0]  # collinear
    y, weights = rng.standard_normal(len(X)), rng.integers(1, 4, len(X)).astype(float)
    return TaskBlock(
        X, y, weights, compute_starts(sizes), np.arange(5), np.zeros(5, int), (GAUSSIAN,), False
    )


def list_runs(starts):
    return list(map(slice, starts[:-1], starts[1:], strict=True))


@given(SEEDS)
def test_medians_are_those_of_repeated_rows(seed):
    block = make_random_block(np.random.default_rng(seed))
    values = block.y.round()
    for rows, found in zip(
        list_runs(block.starts), block.compute_task_medians(values), strict=True
    ):
        repeated = np.sort(values[rows].repeat(block.weights[rows].astype(int)))
        assert found == repeated[(len(repeated) - 1) // 2]
