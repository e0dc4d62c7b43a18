"""`vllm-chaos watch`."""

from typing import Annotated

import typer

from chaos.cli.soak import Text, option
from chaos.options import Options

_SCENARIO = "A scenario file, of which only client, timeouts, leaks and waivers apply."
_PID = "The server's process id, or better its supervisor's, which outlives a restart."
_PROBE = "The directory of the server's probe, which is only read. See probe-env."
_GRAFANA = "Post outages to this Grafana as annotations. The token is in GRAFANA_TOKEN."
_STALL = "How long the engine may do no work for anyone before it counts as hung. Default: 30s."


def watch(
    ctx: typer.Context,
    url: Annotated[str, option("url", "URL", "One vLLM server, not a balancer.")],
    scenario: Annotated[Text, typer.Argument(help=_SCENARIO, show_default=False)] = None,
    server_log: Annotated[Text, option("server_log", "FILE")] = None,
    server_log_command: Annotated[Text, option("server_log_command", "COMMAND")] = None,
    pid: Annotated[int | None, option("pid", "PID", _PID)] = None,
    probe_dir: Annotated[Text, option("probe_dir", "DIR", _PROBE)] = None,
    model: Annotated[Text, option("model", "NAME")] = None,
    api_key_env: Annotated[Text, option("api_key_env", "VARIABLE")] = None,
    api_key_file: Annotated[Text, option("api_key_file", "FILE")] = None,
    ca_file: Annotated[Text, option("ca_file", "FILE")] = None,
    insecure: Annotated[bool, option("insecure")] = False,
    header: Annotated[list[str] | None, option("header", "TEXT")] = None,
    connect_timeout: Annotated[Text, option("connect_timeout", "TIME")] = None,
    stall_timeout: Annotated[Text, option("stall_timeout", "TIME", _STALL)] = None,
    metrics_port: Annotated[int | None, option("metrics_port", "PORT")] = None,
    metrics_host: Annotated[Text, option("metrics_host", "ADDRESS")] = None,
    grafana_url: Annotated[Text, option("grafana_url", "URL", _GRAFANA)] = None,
) -> None:
    """Export a production server's deaths, hangs, CancelledErrors and leaks.

    It sends no load and no faults, restarts nothing, and writes no file. To notice a hang it asks
    for one token about every 30 s, and more often while the server seems down.
    It runs until SIGINT or SIGTERM. Exit status: 0 stopped, 2 bad usage.
    """
    # Imported late, so that the other commands start quickly.
    from chaos.run.watch import run_watch

    given = {name: value for name, value in ctx.params.items() if value is not None}
    given["header"] = list(header or ())
    raise typer.Exit(run_watch(Options(**given)))
