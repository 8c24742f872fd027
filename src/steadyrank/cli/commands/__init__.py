"""The commands and their options. Each imports its job only when it runs."""

from importlib import import_module

from steadyrank.cli.commands.app import app

__all__ = ["app"]

# In the order in which the help lists them.
for _name in ("multitask", "regression", "completion", "imputation", "models"):
    import_module(f"{__name__}.{_name}")
