import threading
from typing import NamedTuple

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from steadyrank.core.blocks import LocalBlocks, create_thread_pool


class Pair(NamedTuple):
    count: int
    total: np.ndarray


def count_blas_threads():
    return [x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"]


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_sum_pairs_blocks_and_adds_fields(n_jobs):
    with create_thread_pool(n_jobs) as pool:
        rows = LocalBlocks([np.ones((2, 3)), np.ones((5, 3))], pool)
        result = rows.sum(lambda x, n, k: Pair(n, k * x.sum(axis=0)), rows.apply(len), 2)
    assert result.count == 7
    assert result.total.tolist() == [14, 14, 14]


def test_regroup_sends_piece_k_to_block_k():
    blocks = LocalBlocks(["ab", "cd", "ef"]).regroup(list, 2)
    assert blocks.gather() == [["a", "c", "e"], ["b", "d", "f"]]


def test_no_jobs_means_the_callers_thread():
    with create_thread_pool(None) as pool:
        seen = LocalBlocks([0, 1], pool).map(lambda _: threading.current_thread())
    assert seen == [threading.current_thread()] * 2


def test_blas_is_restored_by_the_last_of_overlapping_fits():
    before = count_blas_threads()
    first, second = create_thread_pool(2), create_thread_pool(2)
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert min(count_blas_threads()) == 1
    second.__exit__(None, None, None)
    assert count_blas_threads() == before
