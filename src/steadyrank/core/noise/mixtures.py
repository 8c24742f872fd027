"""The grid of mixtures that `tails` sums over, each as its masses at the nodes of a histogram."""

from functools import cache
from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array

# The histogram's nodes on each side. Beyond the last, at 21,000, nothing is an inlier.
STEP, SIDE_NODES = 0.15, 72
_SIZES = np.sinh(STEP * np.arange(SIDE_NODES))
_WIDTHS = np.append(STEP / 2, STEP * np.hypot(1, _SIZES[1:]))
NODES = np.append(-_SIZES[:0:-1], _SIZES)
# The shape of the noise below this size does not identify its tail.
CORE = int(np.searchsorted(_SIZES, 0.7))

# The grid: each inlier (k, ν), all with a mean, and median; each bump's size, and its share.
_SHAPES = [(2, nu) for nu in (300, 10, 5, 3, 1.5)] + [(1, nu) for nu in (300, 6, 3, 1.8, 1.1)]
_MEDIANS = 0.675 * 1.18 ** np.arange(-5, 13)
_SCATTERS = 3 * 2.1 ** np.arange(9)
_DISTANCES = np.array([3, 3.7, 4.5, 5.5, 7, 9, 12, 17, 25, 45, 100, 300, 1500, _SIZES[-1]])
_RATES = np.array([0.004, 0.015, 0.045, 0.1, 0.22, 0.45])

# The prior: a tail costs `_LIGHT`/ν in log-probability, and a bump has the odds `_BUMP`. However
# clean the data, the share `_STRAY` may be outliers of any size.
_LIGHT, _BUMP, _STRAY = 4.0, 0.4, 2e-4
# The density of log z must rise by this factor after its valley.
_VALLEY = 1.3
STRIDE = 4  # nodes in one pass over the shapes


class Grid(NamedTuple):
    """Masses at the nodes. The first bump stands for none."""

    inlier_masses: Array  # (shapes, nodes)
    outlier_masses: Array  # (bumps, nodes)
    log_mixture: Array  # (bumps, nodes, shapes), in single precision; the core is one node
    parted: Array  # (bumps, shapes): whether there is a valley
    shape_prior: Array
    bump_prior: Array
    mirror_prior: Array
    efficient: Array  # (shapes, nodes): weights with a mean of 1


def _compute_masses(density: Array) -> Array:
    return density * _WIDTHS / (density @ _WIDTHS)[..., None]


def _build_inlier_tails() -> tuple[Array, Array, Array]:
    """Return each inlier tail's masses, efficient weights and prior probability."""
    masses, efficient, prior = [], [], []
    for k, nu in _SHAPES:
        unit = _compute_masses((1 + _SIZES**k / nu) ** (-(nu + 1) / k))
        middle = np.interp(0.5, np.cumsum(unit), np.sinh(STEP * (np.arange(SIDE_NODES) + 0.5)))
        sizes = _SIZES * middle / _MEDIANS[:, None]
        masses.append(_compute_masses((1 + sizes**k / nu) ** (-(nu + 1) / k)))
        # The score over z. Under lighter tails, least squares is good enough.
        score = np.hypot(sizes, 1) ** (k - 2) / (nu + sizes**k) if nu <= 3 else np.ones(sizes.shape)
        efficient.append(score / (score * masses[-1]).sum(axis=1, keepdims=True))
        prior.append(np.exp(-_LIGHT / nu - np.log(_MEDIANS / 0.675) ** 2))
    return np.vstack(masses), np.vstack(efficient), np.ravel(prior) / np.sum(prior)


def _build_outlier_bumps() -> tuple[Array, Array]:
    """Return each bump's masses, and whether it is scattered."""
    stray = 0.8 * _compute_masses(1 / (5 + _SIZES)) + 0.2 * (_SIZES[-1] == _SIZES)
    scattered = _compute_masses((1 + (_SIZES / _SCATTERS[:, None]) ** 2 / 4) ** -2.5)
    widths = np.maximum(_DISTANCES**1.3 / 10, 0.8)[:, None]
    clusters = _compute_masses(np.exp(-0.5 * ((_SIZES - _DISTANCES[:, None]) / widths) ** 2))
    bumps = 0.9 * np.vstack([scattered, clusters]) + 0.1 * stray
    kinds = np.tile(np.arange(len(bumps)) < len(scattered), len(_RATES))
    return np.vstack([_STRAY * stray, *(rate * bumps for rate in _RATES)]), np.append(False, kinds)


@cache
def build_mixture_grid() -> Grid:
    (inliers, efficient, shape_prior), (outliers, scattered) = (
        _build_inlier_tails(),
        _build_outlier_bumps(),
    )
    rates = outliers.sum(axis=1, keepdims=True)
    mixture = (1 - rates) * inliers.T[:, None] + outliers.T[:, :, None]
    parted = np.zeros(mixture.shape[1:], bool)
    valley, last = np.full(parted.shape, np.inf), np.zeros(parted.shape)
    for k in range(1, SIDE_NODES - 1):
        density = mixture[k] * (_SIZES[k] / _WIDTHS[k])
        np.minimum(valley, density, out=valley, where=density < last)
        parted |= density > np.maximum(_VALLEY * valley, 0.1 * rates)
        last = density
    parted[0] = True
    mixture[CORE - 1] = mixture[:CORE].sum(axis=0)
    logs = np.zeros(
        (len(outliers), -((CORE - 1 - SIDE_NODES) // STRIDE) * STRIDE, len(inliers)), "f"
    )
    logs[:, : SIDE_NODES - CORE + 1] = np.log(mixture[CORE - 1 :]).transpose(1, 0, 2)
    bump_prior = np.append(1, np.full(len(outliers) - 1, _BUMP / (len(outliers) - 1)))
    mirror_prior = _BUMP * scattered / scattered.sum()
    return Grid(inliers, outliers, logs, parted, shape_prior, bump_prior, mirror_prior, efficient)
