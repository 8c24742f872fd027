from itertools import count, islice

import pytest

from steadyrank.core.iterate import run_iterations, select_worst


def generate_halves():
    return ((k, 0.5**k) for k in count(1))


@pytest.mark.parametrize(
    ("steps", "cap", "status", "taken"),
    [(None, 99, "converged", 10), (None, 4, "capped", 4), (3, 99, "stalled", 3)],
)
def test_the_status_says_how_the_loop_ended(steps, cap, status, taken):
    state, ending = run_iterations(islice(generate_halves(), steps), "size", 1e-3, cap)
    assert (ending.status, ending.iterations, state) == (status, taken, taken)
    assert ending.reached == 0.5**taken


def test_nan_is_not_convergence():
    assert run_iterations(iter([(0, float("nan"))] * 5), "size", 1.0, 3)[1].status == "capped"


def test_the_worst_of_several_loops_is_the_one_furthest_short():
    endings = [run_iterations(generate_halves(), "size", 1e-3, cap)[1] for cap in (99, 2, 5)]
    assert select_worst(endings) is endings[1]
