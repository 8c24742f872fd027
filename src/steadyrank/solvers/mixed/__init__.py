"""The default multi-task model: one mixed model made of terms.

    η = Σₖ Zₖ uₖ,        uₖ ~ N(0, φ Σₖ(θ))

`fit` is the entry point, `terms` defines the model, and `irls` has the loop.
"""
