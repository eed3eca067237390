"""Typer's command classes, with a first sign of progress and no value type in a flag's help."""

import sys
from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption


class Command(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        has_progress_display = ctx.params.get("quiet") is False
        if has_progress_display and sys.stderr.isatty():
            # The display starts after slow imports. It, or an error message, overwrites this.
            print("Starting", end="\r", file=sys.stderr, flush=True)
        return super().invoke(ctx)

    def get_params(self, ctx: Any) -> list[Any]:
        return _clear_flag_metavars(super().get_params(ctx))


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _clear_flag_metavars(super().get_params(ctx))


def _clear_flag_metavars(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    return parameters
