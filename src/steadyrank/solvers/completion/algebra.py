"""Small dense linear algebra for one line at a time, on padded rows of factors."""

from typing import Any

import numpy as np

from steadyrank.core.jit import inner
from steadyrank.core.simd import (
    add_product,
    get_vector_width,
    load_vector,
    make_zero_vector,
    store_vector,
    sum_vector,
)
from steadyrank.core.types import Array

# Entries are visited in runs whose factors stay in the fastest cache.
RUN = 256


@inner
def compute_dot_product(left: Array, i: int, right: Array, j: Any) -> float:
    """left[i] · right[j]."""
    products = add_product(
        make_zero_vector(left), load_vector(left, i, 0), load_vector(right, j, 0)
    )
    for c in range(get_vector_width(left), left.shape[1], get_vector_width(left)):
        products = add_product(products, load_vector(left, i, c), load_vector(right, j, c))
    return sum_vector(products)


@inner
def combine_rows(
    out: Array, row: int, weights: Array, matrix: Array, picks: Array, size: int
) -> None:
    """out[row] = Σ_e weights[e] · matrix[picks[e]], in at least the first `size` columns."""
    count, width = len(picks), get_vector_width(matrix)
    for c in range(0, size, width):
        even, odd = make_zero_vector(matrix), make_zero_vector(matrix)
        for pair in range(count // 2):
            e = np.uint64(2 * pair)
            f = np.uint64(2 * pair + 1)
            even = add_product(even, weights[e], load_vector(matrix, picks[e], c))
            odd = add_product(odd, weights[f], load_vector(matrix, picks[f], c))
        if count % 2:
            even = add_product(even, weights[count - 1], load_vector(matrix, picks[count - 1], c))
        store_vector(out, row, c, add_product(even, 1.0, odd))


@inner
def compute_gram(out: Array, size: int, weights: Array, matrix: Array, picks: Array) -> None:
    """The first `size` rows of Σ_e weights[e] · vvᵀ, where v = matrix[picks[e]]."""
    width = get_vector_width(out)
    out.fill(0)
    for first in range(0, len(picks), RUN):
        for a in range(0, size, 4):
            # Only the tiles on and above the diagonal are summed.
            for c in range(a - a % width, size, width):
                s0, s1, s2, s3 = (
                    make_zero_vector(out),
                    make_zero_vector(out),
                    make_zero_vector(out),
                    make_zero_vector(out),
                )
                for e in range(np.uint64(first), np.uint64(min(first + RUN, len(picks)))):
                    j = np.uint64(picks[e])
                    weighted = add_product(
                        make_zero_vector(out), weights[e], load_vector(matrix, j, c)
                    )
                    s0 = add_product(s0, matrix[j, np.uint64(a)], weighted)
                    s1 = add_product(s1, matrix[j, np.uint64(a + 1)], weighted)
                    s2 = add_product(s2, matrix[j, np.uint64(a + 2)], weighted)
                    s3 = add_product(s3, matrix[j, np.uint64(a + 3)], weighted)
                store_vector(out, a, c, add_product(load_vector(out, a, c), 1.0, s0))
                store_vector(out, a + 1, c, add_product(load_vector(out, a + 1, c), 1.0, s1))
                store_vector(out, a + 2, c, add_product(load_vector(out, a + 2, c), 1.0, s2))
                store_vector(out, a + 3, c, add_product(load_vector(out, a + 3, c), 1.0, s3))
    for a in range(width, size):
        for b in range(a - a % width):
            out[a, b] = out[b, a]


@inner
def compute_inverse_root(matrix: Array, root: Array, size: int, least: Array) -> None:
    """Set `root` to the triangle R with RᵀR = matrix⁻¹, by elimination, which overwrites `matrix`.

    Pivot a is known to be at least least[a], which guards against rounding. Where that is
    infinite, coordinate a is left out.
    """
    width = get_vector_width(root)
    root.fill(0)
    for a in range(size):
        root[a, a] = 1
    for a in range(size):
        inverse = matrix.dtype.type(1) / max(matrix[a, a], least[a])
        edge = a - a % width
        for c in range(edge, size, width):
            pivot = add_product(make_zero_vector(root), -inverse, load_vector(matrix, a, c))
            for b in range(np.uint64(a + 1), np.uint64(size)):
                store_vector(
                    matrix,
                    b,
                    c,
                    add_product(load_vector(matrix, b, c), matrix[np.uint64(a), b], pivot),
                )
        for c in range(0, edge + 1, width):
            pivot = add_product(make_zero_vector(root), -inverse, load_vector(root, a, c))
            for b in range(np.uint64(a + 1), np.uint64(size)):
                store_vector(
                    root, b, c, add_product(load_vector(root, b, c), matrix[np.uint64(a), b], pivot)
                )
            store_vector(
                root,
                a,
                c,
                add_product(make_zero_vector(root), np.sqrt(inverse), load_vector(root, a, c)),
            )


@inner
def compute_image_norm(columns: Array, size: int, matrix: Array, j: int) -> float:
    """‖Rv‖² for v = matrix[j], given the transpose of the lower triangle R."""
    squares, width = make_zero_vector(matrix), get_vector_width(matrix)
    for c in range(0, size, width):
        image = make_zero_vector(matrix)
        for a in range(np.uint64(min(size, c + width))):
            image = add_product(image, matrix[np.uint64(j), a], load_vector(columns, a, c))
        squares = add_product(squares, image, image)
    return sum_vector(squares)
