"""From what users pass to arrays: tables, labels and checks."""
