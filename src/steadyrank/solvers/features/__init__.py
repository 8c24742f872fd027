"""Missing values and outlier cells among the features of a regression."""
