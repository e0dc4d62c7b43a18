"""`vllm-chaos replay` and `vllm-chaos shrink`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from chaos.cli.run_options import with_options
from chaos.core.options import Options, options_from
from chaos.util.durations import parse_duration
from chaos.util.errors import UsageError

Bundle = Annotated[Path, typer.Argument(help="A file in a run's bundles/.", show_default=False)]
_TIMES = "How often to send it. Default: 5, or as often as it takes to show a fix, up to 30."


def _options(ctx: typer.Context, given: dict[str, Any]) -> Options:
    options = options_from(given | {"server_command": ctx.meta["server_command"]})
    if options.more_servers:
        raise UsageError("A bundle is replayed against one server. Give one --url.")
    return options


@with_options("replay")
def replay(
    ctx: typer.Context,
    bundle: Bundle,
    times: Annotated[int | None, typer.Option(min=1, metavar="N", help=_TIMES)] = None,
    **given: Any,
) -> None:
    """Send a bundle again with its timing, and count how often its finding comes back.

    Attach with --url, or launch the command after `--`.
    Exit status: 1 it came back, 0 fixed, 3 not seen but not shown to be fixed, 2 bad usage.
    """
    from chaos.repro.replay import run_replay

    raise typer.Exit(run_replay(bundle, _options(ctx, given), times))


@with_options("replay")
def shrink(
    ctx: typer.Context,
    bundle: Bundle,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the results.")] = Path("repro"),
    budget: Annotated[str, typer.Option(metavar="TIME", help="Stop after this long.")] = "1h",
    tries: Annotated[int, typer.Option(min=1, max=100, metavar="N", help="For a flaky case.")] = 3,
    **given: Any,
) -> None:
    """Reduce a bundle to a few requests, and write a standalone script and a bug report.

    Attach with --url, or launch the command after `--`, which lets it restart a server that dies.
    Exit status: 0 shrunk, 3 it did not come back or the work was cut short, 2 bad usage.
    """
    from chaos.repro.shrink import run_shrink

    try:
        seconds = parse_duration(budget)
    except ValueError as error:
        raise UsageError(f"--budget: {error}") from None
    raise typer.Exit(run_shrink(bundle, _options(ctx, given), out, seconds, tries))
