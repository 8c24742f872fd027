import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from steadyrank.core.blocks import LocalBlocks
from steadyrank.solvers.completion.entries import Triples
from steadyrank.solvers.completion.layout import arrange_entries
from steadyrank.solvers.completion.ordering import find_ordering

SHAPE = (150, 90)


def build_layout(arrays, parts):
    source = [Triples(*p) for p in zip(*(np.array_split(a, parts) for a in arrays), strict=True)]
    ordering = find_ordering(LocalBlocks(source), SHAPE)
    return arrange_entries(
        LocalBlocks(source), ordering, np.float64, center_limit=np.inf, seed=3
    ), ordering


def list_entries(entries, side):
    """(row, column, value, held out) for every entry of one side's blocks."""
    found = []
    for block in entries.blocks[side].gather():
        keys = np.repeat(np.arange(len(block.starts) - 1), np.diff(block.starts))
        codes = [block.first + keys // 2, block.others][:: -1 if side else 1]
        found.append(np.column_stack([*codes, block.values, keys % 2]))
    return np.vstack(found)


@given(count=st.sampled_from([2, 7, 500, 30_000]), parts=st.integers(1, 9), seed=st.integers(0, 9))
def test_the_layout_depends_only_on_the_set_of_entries(count, parts, seed):
    rng = np.random.default_rng(seed)
    arrays = [*(rng.integers(d, size=count, dtype=np.int32) for d in SHAPE), rng.random(count)]
    order = rng.permutation(count)
    entries, ordering = build_layout(arrays, 1)
    shuffled, _ = build_layout([a[order] for a in arrays], parts)
    arrays = ordering.recode_entries(Triples(*arrays))[:3]
    for side in (0, 1):
        np.testing.assert_array_equal(list_entries(entries, side), list_entries(shuffled, side))
    rows, columns = (np.unique(list_entries(entries, side), axis=0) for side in (0, 1))
    np.testing.assert_array_equal(rows, columns)
    rows[:, 2] = rows[:, 2] * entries.unit + entries.center
    np.testing.assert_allclose(rows[:, :3], np.unique(np.column_stack(arrays), axis=0), atol=1e-12)
    # All entries of a cell are held out together, so the cells are the independent draws.
    held_out = np.unique(rows[:, [0, 1, 3]], axis=0)[:, 2]
    assert abs(held_out.mean() - 0.1) < 1 / len(held_out) ** 0.5
