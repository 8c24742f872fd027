"""The completer and the imputer."""
