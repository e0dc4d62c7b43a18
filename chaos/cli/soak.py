"""`vllm-chaos soak`."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from chaos.options import DEFAULT_MASTER_PORT, HELP, options_from


class SoakCommand(TyperCommand):
    """Sets aside what follows `--`, which would otherwise be read as the scenario."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta["server_command"] = args[cut + 1 :]
        return super().parse_args(ctx, args[:cut])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- vllm serve MODEL ...]"]


def option(name: str, metavar: str | None = None, text: str | None = None) -> Any:
    flag = f"--{name.replace('_', '-')}"
    return typer.Option(flag, metavar=metavar, help=text or HELP[name], show_default=False)


Text = str | None
Texts = list[str] | None
_URL = "Attach to the server at this URL. Repeat it, and the five options below, for replicas."
_WORKERS = "Send the load from this many processes on this host. Default: 1."
_REMOTE = "Wait for this many `vllm-chaos worker`s before the load starts. More may join later."
_MASTER = f"Where those workers connect. Default: 127.0.0.1:{DEFAULT_MASTER_PORT}."
_PREFLIGHT = "Try each workload and watcher, print the fault schedule and its downtime, and exit."
_NO_PROBE = "Keep the probe out of a launched server."
_STANDIN = "Launch real vLLM with the stand-in worker, which needs no GPU."
_EMULATOR = "Launch real vLLM with its own model runner and Triton kernels, on the CPU."


def soak(
    ctx: typer.Context,
    scenario: Annotated[Text, typer.Argument(help=HELP["scenario"], show_default=False)] = None,
    url: Annotated[Texts, option("url", "URL", _URL)] = None,
    direct_url: Annotated[Texts, option("direct_url", "URL")] = None,
    server_log: Annotated[Texts, option("server_log", "FILE")] = None,
    server_log_command: Annotated[Texts, option("server_log_command", "COMMAND")] = None,
    pid: Annotated[list[int] | None, option("pid", "PID")] = None,
    probe_dir: Annotated[Texts, option("probe_dir", "DIR")] = None,
    tool_server: Annotated[Text, option("tool_server", "URL")] = None,
    no_probe: Annotated[bool, option("no_probe", text=_NO_PROBE)] = False,
    standin: Annotated[bool, option("standin", text=_STANDIN)] = False,
    emulator: Annotated[bool, option("emulator", text=_EMULATOR)] = False,
    vllm_python: Annotated[Text, option("vllm_python", "PATH")] = None,
    duration: Annotated[Text, option("duration", "TIME", "Time under load: 90s, 72h.")] = None,
    users: Annotated[int | None, option("users", "N", "Requests at once.")] = None,
    rate: Annotated[float | None, option("rate", "PER_SECOND")] = None,
    workers: Annotated[int | None, option("workers", "N", _WORKERS)] = None,
    remote_workers: Annotated[int | None, option("remote_workers", "N", _REMOTE)] = None,
    master_address: Annotated[Text, option("master_address", "HOST:PORT", _MASTER)] = None,
    seed: Annotated[int | None, option("seed", "N")] = None,
    workloads: Annotated[Text, option("workloads", "NAME,...")] = None,
    faults: Annotated[Text, option("faults", "NAME,...")] = None,
    plugin: Annotated[list[str] | None, option("plugin", "FILE")] = None,
    preflight: Annotated[bool, option("preflight", text=_PREFLIGHT)] = False,
    out: Annotated[Text, option("out", "DIR")] = None,
    resume: Annotated[bool, option("resume")] = False,
    strict: Annotated[bool, option("strict")] = False,
    fail_fast: Annotated[bool, option("fail_fast")] = False,
    until: Annotated[Text, option("until", "SIGNATURE")] = None,
    omit_prompts: Annotated[bool, option("omit_prompts")] = False,
    baseline: Annotated[Text, option("baseline", "RUN")] = None,
    on_exit: Annotated[Text, option("on_exit", "COMMAND")] = None,
    allow_disruption: Annotated[bool, option("allow_disruption")] = False,
    model: Annotated[Text, option("model", "NAME")] = None,
    random_weights: Annotated[bool, option("random_weights")] = False,
    api_key_env: Annotated[Text, option("api_key_env", "VARIABLE")] = None,
    api_key_file: Annotated[Text, option("api_key_file", "FILE")] = None,
    ca_file: Annotated[Text, option("ca_file", "FILE")] = None,
    insecure: Annotated[bool, option("insecure")] = False,
    header: Annotated[list[str] | None, option("header", "TEXT")] = None,
    extra_body: Annotated[Text, option("extra_body", "JSON")] = None,
    connect_timeout: Annotated[Text, option("connect_timeout", "TIME")] = None,
    stall_timeout: Annotated[Text, option("stall_timeout", "TIME")] = None,
    first_token_timeout: Annotated[Text, option("first_token_timeout", "TIME")] = None,
    startup_timeout: Annotated[Text, option("startup_timeout", "TIME")] = None,
    metrics_port: Annotated[int | None, option("metrics_port", "PORT")] = None,
    metrics_host: Annotated[Text, option("metrics_host", "ADDRESS")] = None,
    grafana_url: Annotated[Text, option("grafana_url", "URL")] = None,
) -> None:
    """Soak a server and give a verdict.

    Attach with --url, or launch the command after `--`. Options override the scenario.
    Exit status: 0 pass, 1 fail, 2 bad usage or a server that never came up, 3 inconclusive.
    """
    # Imported late, so that the other commands start quickly.
    from chaos.run.entry import run_soak

    # Every parameter above is a field of Options.
    given = {name: value for name, value in ctx.params.items() if value is not None}
    given |= {"header": list(header or ()), "plugin": list(plugin or ())}
    given |= {"server_command": ctx.meta["server_command"]}
    raise typer.Exit(run_soak(options_from(given)))
