"""A new batch of rows against what a fitted model saw in training."""
