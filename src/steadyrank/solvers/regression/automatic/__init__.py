"""The default fit: outlier responses, the penalty and the refit, all chosen from the data."""
