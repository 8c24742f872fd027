"""A model of how the columns of a table go together."""
