"""The imputer."""
