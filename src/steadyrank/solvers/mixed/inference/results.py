"""What inference is asked for, and what it returns."""

from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array


class Request(NamedTuple):
    """Each row of `contrasts` is a reported coefficient, the intercept first, and belongs to one of
    the linear `columns`. Without an intercept, that row is 0 and its column is −1.

    Each row of `probes` is a contrast of the reported coefficients, and belongs to one of the joint
    `tests`. The probes of a test span it, and do not depend on a category's first level.
    """

    contrasts: Array
    columns: Array
    probes: Array
    tests: Array


class JointEffects(NamedTuple):
    """The `covariance` of the effects, and what else their intervals and tests need.

    `strata[0]` is the covariance under the working model. The others are its derivatives in
    independent combinations of the intercepts' and the noise's variances, which give
    Satterthwaite's formula. `test_dof` has each joint test's degrees of freedom, and those of its
    sandwich part alone. The likelihood rises without bound along each row of `separation`, and is
    constant along each row of `null_space`.
    """

    covariance: Array
    strata: Array
    test_dof: Array
    separation: Array
    null_space: Array


class Effects(NamedTuple):
    """One entry for each reported coefficient. `dof` is that of Student's distribution. An effect
    that the others determine is NaN.

    `between_sd` has a row for the tasks and one for each further group.
    """

    estimates: Array
    standard_errors: Array
    dof: Array
    between_sd: Array
    joint: JointEffects | None = None

    def compute_dof(self, contrasts: Array) -> Array:
        """Return the degrees of freedom of any `contrasts` of the effects.

        The part that the strata give is exact. The rest, from slopes' variances and the sandwich,
        is interpolated between the coefficients' own, by their shares of the variance.
        """
        assert self.joint is not None
        strata = self.joint.strata
        own = compute_strata_part(strata, np.eye(len(self.dof)))
        rest = np.nan_to_num(1 / self.dof - own).clip(0)
        rows = contrasts * rest**0.25
        shares = np.vecdot(rows @ strata[0], rows) / np.vecdot(contrasts @ strata[0], contrasts)
        rests = np.minimum(shares**2, np.max(rest * (contrasts != 0), axis=1))
        return 1 / (compute_strata_part(strata, contrasts) + rests + 1e-12)


def compute_strata_part(strata: Array, contrasts: Array) -> Array:
    """Return the strata's part of each contrast's reciprocal degrees of freedom."""
    forms = np.vecdot(contrasts @ strata, contrasts)
    return np.sum((forms[1:] / (forms[0] + 1e-300)) ** 2, axis=0)
