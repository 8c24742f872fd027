"""New rows for a fitted model, without its old ones.

The unknowns are the changes δ from the old posterior means, so the old prediction is an offset.
What a task's old rows showed is stood for by a few rows with the response 0, and for μ by its old
covariance. θ, the curves, the further groups and the noise model stay as they are.
"""
