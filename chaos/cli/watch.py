"""`vllm-chaos watch`."""

from typing import Annotated, Any

import typer

from chaos.cli.run_options import with_options
from chaos.core.options import options_from
from chaos.util.errors import UsageError

_SCENARIO = "A scenario file, of which only client, timeouts, leaks and waivers apply."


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
    # Imported late, so that the other commands start quickly.
    from chaos.run.watch import run_watch

    options = options_from(given | {"scenario": scenario})
    if options.more_servers or not options.url:
        raise UsageError("A watch is of one server. Give one --url.")
    raise typer.Exit(run_watch(options))
