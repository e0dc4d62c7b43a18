"""`vllm-chaos list`."""

import textwrap
from collections.abc import Iterator
from typing import Annotated

import typer

from chaos.util.errors import UsageError, did_you_mean
from chaos.util.text import printable

KINDS = ("workloads", "faults", "checks", "endpoints", "scenarios")
_WIDTH = 100


def list_parts(
    kind: Annotated[str | None, typer.Argument(help=f"Only one of: {', '.join(KINDS)}.")] = None,
    plugin: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Also list what this file adds.")
    ] = None,
) -> None:
    """Describe the workloads, faults, checks, endpoints and scenarios."""
    from chaos.util.plugins import load_plugins

    if kind and kind not in KINDS:
        raise UsageError(f"Can't list {kind!r}. {did_you_mean(kind, KINDS)}")
    load_plugins(plugin or ())
    sections = []
    for name in [kind] if kind else KINDS:
        rows = sorted(_rows(name))
        indent = max(len(label) for label, _ in rows) + 4
        lines = [
            textwrap.fill(
                text,
                _WIDTH,
                initial_indent=f"  {label}".ljust(indent),
                subsequent_indent=" " * indent,
            )
            for label, text in rows
        ]
        sections.append("\n".join([name.capitalize(), *lines]))
    print(printable("\n\n".join(sections)))


def _rows(kind: str) -> Iterator[tuple[str, str]]:
    from chaos import protocol
    from chaos.checks import CHECKS
    from chaos.config.scenario_file import built_in_names, load_scenario
    from chaos.faults import FAULTS
    from chaos.workloads import WORKLOADS

    if kind == "scenarios":
        yield from ((name, load_scenario(name).description) for name in built_in_names())
    elif kind == "endpoints":
        yield from ((api.name, f"{api.summary} Path: {api.path}") for api in protocol.APIS)
    elif kind == "checks":
        yield from ((check.name, check.summary) for check in CHECKS)
        yield from ((name, check.title) for name, check in protocol.CHECKS.items())
    else:
        for part in [*WORKLOADS] if kind == "workloads" else [*FAULTS]:
            options = ", ".join(part.Options.__struct_fields__)
            yield part.name, part.summary + (f" Options: {options}." if options else "")
