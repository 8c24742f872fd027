"""The covariances Σₖ(θ) of the terms, and the update of each part of θ."""
