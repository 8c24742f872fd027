"""The default estimator: variational Bayes on the factors, with a mixture for outliers."""
