"""Puts the option table on the command line."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from chaos.core.options import Option, taken_by

Command = Callable[..., None]


class GroupedCommand(TyperCommand):
    """Its --help has a heading for each group. Typer's own headings come only in Rich's boxes."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                group = getattr(parameter, "rich_help_panel", None)
                heading = group or f"{parameter.param_type_name.title()}s"
                groups.setdefault(heading, []).append(record)
        for heading, records in groups.items():
            with formatter.section(heading):
                formatter.write_dl(records)


class LaunchCommand(GroupedCommand):
    """Sets aside what follows `--`, which would otherwise be read as an argument."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta["server_command"] = args[cut + 1 :]
        return super().parse_args(ctx, args[:cut])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- vllm serve MODEL ...]"]


def with_options(name: str, **own_help: str) -> Callable[[Command], Command]:
    """Gives a function's `**given` the options that the command `name` takes."""

    def add(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        own += [_parameter(row, own_help.get(row.name, row.help)) for row in taken_by(name)]
        command.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
        command.__annotations__ = {one.name: one.annotation for one in own}
        return command

    return add


def _parameter(row: Option, text: str) -> inspect.Parameter:
    kind: Any = row.kind
    kind = list[kind] if row.is_repeatable else kind
    option = typer.Option(
        row.flag, metavar=row.metavar, help=text, show_default=False, rich_help_panel=row.group
    )
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        row.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
