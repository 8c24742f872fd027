"""From the coefficients of the terms to the ones that are reported.

With an intercept, the effects of a column's levels are known only up to a constant. So each is
reported as its difference from the first level's, and the first level's joins the intercept.
"""

import numpy as np
from scipy import sparse

from steadyrank.core.types import Array
from steadyrank.estimators.design.features import Features


class Contrasts:
    """The reported slopes are `matrix` @ coef, and the intercept grows by `reference` @ coef.

    They belong to the `kept` terms. `owners` has each term's position in the training table.
    """

    def __init__(self, features: Features) -> None:
        self._features, count = features, features.n_terms
        self.reference, bases = np.zeros(count), np.full(count, -1)
        for terms, _ in features.list_level_terms() if features.baseline else ():
            self.reference[terms.start], bases[terms] = 1, terms.start
        self.kept = np.flatnonzero(self.reference == 0)
        self.owners = features.list_term_columns()
        self._levels = np.flatnonzero(bases[self.kept] >= 0)
        self._bases = bases[self.kept][self._levels]

    def __len__(self) -> int:
        return len(self.kept)

    @property
    def matrix(self) -> sparse.csr_array:
        rows = np.append(np.arange(len(self)), self._levels)
        signs = np.append(np.ones(len(self)), -np.ones(len(self._levels)))
        shape = len(self), len(self.reference)
        return sparse.csr_array((signs, (rows, np.append(self.kept, self._bases))), shape=shape)

    def report_slopes(self, coef: Array) -> Array:
        """Return the reported slopes, from coefficients with the terms on their last axis."""
        slopes = coef.take(self.kept, axis=-1)
        slopes[..., self._levels] -= coef[..., self._bases]
        return slopes

    def to_term_coefficients(self, slopes: Array) -> Array:
        """Coefficients of the terms that predict as the reported `slopes` do."""
        coef = np.zeros((*slopes.shape[:-1], len(self.reference)))
        coef[..., self.kept] = slopes
        return coef

    def list_names(self) -> list[str]:
        """Return one name for each reported slope, such as `price` or `region=north`."""
        features, names = self._features, []
        for j in features.positions:
            name = features.get_name(j)
            if j in features.categories:
                names += [f"{name}={x}" for x in features.categories[j].levels[features.baseline :]]
            else:
                names.append(name)
        return names
