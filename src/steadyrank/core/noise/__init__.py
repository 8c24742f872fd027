"""Inlier or outlier: the one model of noise, for every estimator. Start at `model.py`."""
