"""scikit-learn estimators: data frames, labels, units, save and load."""
