"""Puts the option table on the command line."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from chaos.core.options import Option, taken_by
from chaos.util.durations import parse_duration
from chaos.util.errors import UsageError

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


def seconds_of(text: str, flag: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def with_options(name: str, **own_help: str) -> Callable[[Command], Command]:
    """Gives a function's `**given` the options that the command `name` takes."""
    rows = taken_by(name)
    return with_parameters([_parameter(row, own_help.get(row.name, row.help)) for row in rows])


def with_parameters(more: list[inspect.Parameter]) -> Callable[[Command], Command]:
    """Typer reads a signature, so these take the place of the function's `**given` in it."""

    def add(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        command.__signature__ = inspect.Signature(own + more)  # type: ignore[attr-defined]
        command.__annotations__ = {one.name: one.annotation for one in own + more}
        return command

    return add


def keyword(name: str, kind: Any, option: Any, default: object = None) -> inspect.Parameter:
    how = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, how, default=default, annotation=Annotated[kind, option])


def _parameter(row: Option, text: str) -> inspect.Parameter:
    kind: Any = row.kind
    option = typer.Option(
        row.flag, metavar=row.metavar, help=text, show_default=False, rich_help_panel=row.group
    )
    return keyword(row.name, (list[kind] if row.is_repeatable else kind) | None, option)
