"""What each command does. These modules import the estimators, so `--help` does not load them."""
