"""The program, and how a function becomes one of its commands."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperCommand

from steadyrank import __version__

# Rich's help takes longer to import than all the rest.
app = Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a second column for an option that takes one. Click would forget the first."""
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option in given:
            if option.metavar == "COL" and not option.multiple and given.count(option) > 1:
                words = f"{option.opts[0]} takes one column, but was given more than once."
                if option.name == "task":
                    words += " Name the others with --other-group (in Python, other_groups)."
                ctx.fail(words)
        return super().parse_args(ctx, args)


def register_command(function: Callable[..., None]) -> None:
    """Add a command. A parameter whose type is a dataclass stands for all of its fields."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in parameters]

    @functools.wraps(function)
    def call_with_groups(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
        function(**values)

    call_with_groups.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_with_groups.__annotations__ = {p.name: p.annotation for p in parameters}
    app.command(cls=_Command)(call_with_groups)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"steadyrank {__version__}")
        raise Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find low-dimensional structure in data that is partly wrong, without tuning."""


def resolve_delta(no_robust: bool) -> float | str:
    return math.inf if no_robust else "auto"


def default_to_auto(value: float | None) -> float | str:
    return "auto" if value is None else value
