"""The lasso and trace regression estimators."""
