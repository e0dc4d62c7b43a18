"""The commands that take the option table: `soak`, `watch`, `replay` and `shrink`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from chaos.cli.run_options import seconds_of, with_options
from chaos.core.options import OPTIONS, Options, options_from
from chaos.util.errors import UsageError

_SCENARIO = "A scenario file, of which only client, timeouts, leaks and waivers apply."
Bundle = Annotated[Path, typer.Argument(help="A file in a run's bundles/.", show_default=False)]
_TIMES = "How often to send it. Default: 5, or as often as it takes to show a fix, up to 30."


@with_options("soak")
def soak(
    ctx: typer.Context,
    scenario: Annotated[str | None, typer.Argument(help=OPTIONS["scenario"].help)] = None,
    **given: Any,
) -> None:
    """Soak a server and give a verdict.

    Attach with --url, or launch the command after `--`. Options override the scenario.
    Exit status: 0 pass, 1 fail, 2 bad usage or a server that never came up, 3 inconclusive.
    """
    from chaos.run.entry import run_soak

    given |= {"scenario": scenario, "server_command": ctx.meta["server_command"]}
    raise typer.Exit(run_soak(options_from(given)))


@with_options(
    "watch",
    url="One vLLM server, not a balancer. Required.",
    pid="The server's process id, or better its supervisor's, which outlives a restart.",
    probe_dir="The directory of the server's probe, which is only read. See probe-env.",
    stall_timeout="How long the engine may do no work before it counts as hung. Default: 30s.",
    grafana_url="Post outages to this Grafana as annotations. The token is in GRAFANA_TOKEN.",
)
def watch(
    scenario: Annotated[str | None, typer.Argument(help=_SCENARIO)] = None, **given: Any
) -> None:
    """Export a production server's deaths, hangs, CancelledErrors and leaks.

    It sends no load and no faults, restarts nothing, and writes no file. To notice a hang it asks
    for one token about every 30 s, and more often while the server seems down.
    It runs until SIGINT or SIGTERM. Exit status: 0 stopped, 2 bad usage.
    """
    from chaos.run.watch import run_watch

    options = options_from(given | {"scenario": scenario})
    if options.more_servers or not options.url:
        raise UsageError("A watch is of one server. Give one --url.")
    raise typer.Exit(run_watch(options))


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

    seconds = seconds_of(budget, "--budget")
    raise typer.Exit(run_shrink(bundle, _options(ctx, given), out, seconds, tries))
