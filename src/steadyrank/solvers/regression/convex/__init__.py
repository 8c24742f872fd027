"""The exact solvers of the Huber lasso and of Huber trace regression."""
