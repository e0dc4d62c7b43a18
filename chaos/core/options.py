"""The table of a run's options. Each field of `Options` is a row.

The command line, Locust's options, the scenario override, the commands in a report and
docs/options.md are all made from these rows.
"""

import dataclasses
import shlex
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, Literal, get_args, get_origin

from msgspec import Struct
from msgspec.structs import asdict, fields, replace

from chaos.util.errors import UsageError
from chaos.util.text import REDACTED, program_only

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_METRICS_PORT = 9646
GRAFANA_TOKEN = "GRAFANA_TOKEN"
DEFAULT_MASTER_PORT = 5557
TOKEN_VARIABLE = "VLLM_CHAOS_WORKER_TOKEN"
MAX_REPLICAS = 32
# The ways to run real vLLM without a GPU. Each is an option and a command.
SimulatorName = Literal["standin", "emulator"]

# Which commands take an option. `shrink` takes what `replay` takes.
SOAK = ("soak",)
RUNS = ("soak", "locust")
LAUNCHERS = ("soak", "replay")
SENDERS = ("soak", "locust", "replay")
ALL = ("soak", "locust", "replay", "watch")


@dataclasses.dataclass(frozen=True)
class Option:
    # Its heading in --help.
    group: str
    help: str
    metavar: str | None = None
    # The scenario key that it overrides, such as "timeouts.stall".
    key: str = ""
    commands: tuple[str, ...] = RUNS
    # Whoever reaches the web UI must not get to name files to run or read, or processes to signal.
    in_web_ui: bool = False
    # Which of the commands that a report offers repeat it.
    repeated_by: tuple[str, ...] = ("soak", "replay")
    # A resumed run may give its key another value.
    may_change: bool = False
    # For a value that may hold a secret: what is stored in its place.
    redact: Callable[[str], str] | None = None
    # The rest comes from the field.
    name: str = ""
    kind: type = str
    is_repeatable: bool = False

    @property
    def is_path(self) -> bool:
        return self.metavar in ("FILE", "DIR", "PATH", "RUN")

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"


def _header_name(header: str) -> str:
    return f"{header.partition(':')[0]}: {REDACTED}"


def _program(line: str) -> str:
    return shlex.join(program_only(shlex.split(line)))


_attach = partial(Option, "Attaching to a server", commands=ALL)
_launch = partial(Option, "Launching a server", commands=LAUNCHERS)
_load = partial(Option, "Load and faults")
_run = partial(Option, "The run and its verdict")
_client = partial(Option, "Requests", commands=ALL, may_change=True)
# A bundle holds the timeouts of its run.
_timeout = partial(Option, "Timeouts", metavar="TIME", commands=SENDERS, repeated_by=SOAK)
_export = partial(Option, "Prometheus and Grafana", commands=(*RUNS, "watch"))
Text = str | None
Number = int | None


# fmt: off
class ServerOptions(Struct, frozen=True, omit_defaults=True):
    """Those that are given once for each server."""

    url: Annotated[Text, _attach(
        "Attach to the server at this URL. For replicas, repeat it and the five options below.",
        "URL", commands=(*LAUNCHERS, "watch"))] = None
    direct_url: Annotated[Text, _attach(
        "vLLM's own URL, when --url is a gateway. For a fleet, repeat it and the four below.",
        "URL", commands=SENDERS)] = None
    server_log: Annotated[Text, _attach(
        "The server's log file, for root causes and CancelledErrors.", "FILE")] = None
    server_log_command: Annotated[Text, _attach(
        "A command that prints the log, such as 'kubectl logs -f POD'.",
        "COMMAND", redact=_program)] = None
    # By the time of a replay, the id may be another process's.
    pid: Annotated[Number, _attach(
        "The server's process id (or its supervisor's), to watch it and for process faults.",
        "PID", repeated_by=SOAK)] = None
    probe_dir: Annotated[Text, _attach(
        "The directory of the server's probe, for task and step faults. See probe-env.",
        "DIR")] = None


class Options(ServerOptions, frozen=True, kw_only=True, omit_defaults=True):
    tool_server: Annotated[Text, _attach(
        "The `vllm-chaos tool-server` that the server uses, for the mcp workload.",
        "URL", commands=SENDERS)] = None
    allow_disruption: Annotated[bool, _attach(
        "Permit what could take down a server that is remote or has other users.",
        commands=SENDERS, repeated_by=SOAK)] = False

    standin: Annotated[bool, _launch(
        "Launch real vLLM with the stand-in worker, which needs no GPU.")] = False
    emulator: Annotated[bool, _launch(
        "Launch real vLLM with its own model runner and Triton kernels, on the CPU.")] = False
    vllm_python: Annotated[Text, _launch(
        "The Python or environment whose vLLM --standin (implied) or --emulator runs.",
        "PATH", commands=SENDERS)] = None
    no_probe: Annotated[bool, _launch("Keep the probe out of a launched server.")] = False

    # The other commands take it as an argument.
    scenario: Annotated[Text, _load(
        "A scenario's TOML file, or the name of a built-in one.",
        "FILE", commands=("locust",), repeated_by=())] = None
    duration: Annotated[Text, _load("Time under load: 90s, 72h.", "TIME", "duration", SOAK)] = None
    users: Annotated[Number, _load(
        "Sessions at once. A session is one user's series of requests.", "N", "users", SOAK)] = None
    rate: Annotated[float | None, _load(
        "Start sessions at random at this rate, whatever the server does; users cap them.",
        "PER_SECOND", "rate")] = None
    seed: Annotated[Number, _load(
        "Decides every request and the fault schedule. Default: a new one.",
        "N", "seed", in_web_ui=True, repeated_by=())] = None
    workloads: Annotated[Text, _load(
        "Comma-separated workloads, each NAME or NAME=WEIGHT.",
        "NAME,...", "workloads", in_web_ui=True)] = None
    prompts: Annotated[Text, _load(
        "Send your own prompts or requests, from JSON Lines, CSV or text, also gzipped.",
        "FILE", repeated_by=SOAK)] = None
    faults: Annotated[Text, _load("Comma-separated faults, or none.", "NAME,...", "faults")] = None
    plugin: Annotated[list[str], _load(
        "A Python file with workloads, faults, checks or endpoints of your own. May be repeated.",
        "FILE", "plugins", SENDERS)] = []
    workers: Annotated[Number, _load(
        "Send the load from this many processes on this host. Default: 1.",
        "N", commands=SOAK)] = None
    remote_workers: Annotated[Number, _load(
        "Wait for this many `vllm-chaos worker`s before the load starts. More may join later.",
        "N", commands=SOAK)] = None
    master_address: Annotated[Text, _load(
        f"Where those workers connect. Default: 127.0.0.1:{DEFAULT_MASTER_PORT}.",
        "HOST:PORT", commands=SOAK)] = None

    preflight: Annotated[bool, _run(
        "Try each workload and monitor, print the fault schedule and its downtime, and exit.",
        commands=SOAK)] = False
    out: Annotated[Text, _run(
        "The run folder. Default: a new one under runs/.", "DIR", repeated_by=())] = None
    resume: Annotated[bool, _run(
        "Carry on the run in --out, or start it if there is none.", repeated_by=())] = False
    strict: Annotated[bool, _run("Warnings fail the run too.", in_web_ui=True)] = False
    fail_fast: Annotated[bool, _run(
        "Stop at the first finding that fails the run.",
        key="gate.fail_fast", may_change=True)] = False
    until: Annotated[Text, _run(
        "Stop at the first finding with this signature. * and ? are wildcards.",
        "SIGNATURE")] = None
    waive: Annotated[list[str], _run(
        "Show this finding or known defect, but let the run pass with it. May be repeated.",
        "SIGNATURE=REASON", "waivers")] = []
    baseline: Annotated[Text, _run(
        "An earlier run's folder. Errors that it had as often become warnings.", "RUN")] = None
    random_weights: Annotated[bool, _run(
        "The model has random weights, so its answers need make no sense.",
        key="server.random_weights")] = False
    omit_prompts: Annotated[bool, _run(
        "Keep your own prompts, and whatever could quote them, out of the run's files.")] = False
    on_exit: Annotated[Text, _run(
        "A command to run however the run ends, in place of the scenario's.",
        "COMMAND", repeated_by=(), redact=_program)] = None

    model: Annotated[Text, _client(
        "The model to ask for. Default: the first that the server lists.",
        "NAME", "client.model", in_web_ui=True)] = None
    api_key_env: Annotated[Text, _client(
        "The variable that holds the API key. Default: VLLM_API_KEY, OPENAI_API_KEY.",
        "VARIABLE", "client.api_key_env")] = None
    api_key_file: Annotated[Text, _client(
        "A file that holds the API key. It is read again after a 401.",
        "FILE", "client.api_key_file")] = None
    ca_file: Annotated[Text, _client(
        "Verify the server's certificate against this CA file.", "FILE", "client.ca_file")] = None
    insecure: Annotated[bool, _client(
        "Do not verify the server's certificate.", key="client.insecure")] = False
    header: Annotated[list[str], _client(
        "An extra request header, 'Name: value'. May be repeated.",
        "TEXT", "client.headers", redact=_header_name)] = []
    # A bundle's requests hold these fields already.
    extra_body: Annotated[Text, _client(
        "A JSON object whose fields are added to every request.",
        "JSON", "client.extra_body", commands=SENDERS, repeated_by=SOAK)] = None

    connect_timeout: Annotated[Text, _timeout(
        "The longest wait for a connection. Default: 10s.",
        key="timeouts.connect", commands=ALL)] = None
    stall_timeout: Annotated[Text, _timeout(
        "The longest wait between two tokens. Default: 30s.",
        key="timeouts.stall", commands=ALL, in_web_ui=True)] = None
    first_token_timeout: Annotated[Text, _timeout(
        "The longest wait for a first token. Default: 4 stall timeouts.",
        key="timeouts.first_token")] = None
    startup_timeout: Annotated[Text, _timeout(
        "The longest wait for a starting server's first token. Default: 30m.",
        key="timeouts.startup", may_change=True)] = None

    metrics_port: Annotated[Number, _export(
        f"The exporter's port; 0 picks a free one. Default: {DEFAULT_METRICS_PORT}.",
        "PORT")] = None
    metrics_host: Annotated[Text, _export(
        "The exporter's address. Default: 127.0.0.1.", "ADDRESS")] = None
    grafana_url: Annotated[Text, _export(
        f"Post faults to this Grafana as annotations. The token is in {GRAFANA_TOKEN}.",
        "URL")] = None

    # The rest are not options. This is what follows `--`.
    server_command: list[str] = []
    # The mix of a locustfile's users. It applies unless a scenario or `workloads` names another.
    locustfile_mix: dict[str, float] = {}
    from_locust: bool = False
    # The servers after the first.
    more_servers: list[ServerOptions] = []

    @property
    def simulator(self) -> SimulatorName | None:
        return "emulator" if self.emulator else "standin" if self.standin else None

    def for_each_server(self) -> "list[Options]":
        return [self, *(replace(self, **asdict(server)) for server in self.more_servers)]
# fmt: on


def table_of(struct: type[Struct]) -> dict[str, Option]:
    table = {}
    for field in fields(struct):
        if get_origin(field.type) is Annotated:
            kind, row = get_args(field.type)
            table[field.name] = dataclasses.replace(
                row,
                name=field.name,
                kind=(*get_args(kind), kind)[0],
                is_repeatable=get_origin(kind) is list or field.name in PER_SERVER,
            )
    return table


PER_SERVER = ServerOptions.__struct_fields__
OPTIONS = table_of(Options)
# It names its servers in its own way, and both of its soaks must run to their end.
NOT_FOR_UPGRADE = (
    "url",
    "vllm_python",
    "baseline",
    "preflight",
    "fail_fast",
    "until",
    "remote_workers",
    "master_address",
)
# It launches its own servers, and keeps its own runs.
FOR_HUNT = (
    *("standin", "emulator", "vllm_python", "duration", "users", "seed", "workloads", "faults"),
    *("plugin", "out", "resume", "waive", "stall_timeout", "first_token_timeout"),
    *("startup_timeout", "random_weights"),
)


def taken_by(command: str) -> list[Option]:
    if command == "hunt":
        return [OPTIONS[name] for name in FOR_HUNT]
    if command == "upgrade":
        return [row for row in taken_by("soak") if row.name not in NOT_FOR_UPGRADE]
    return [row for row in OPTIONS.values() if command in row.commands]


def is_given(value: object) -> bool:
    """A seed or a port of 0 is given."""
    return not (value is None or value is False or value in ([], {}))


def options_from(parsed: Mapping[str, Any]) -> Options:
    """Each of PER_SERVER is a list here, and a URL may be several with commas between."""
    given = {name: value for name, value in parsed.items() if is_given(value)}
    lists = {name: list(given.get(name, ())) for name in PER_SERVER}
    lists["url"] = [url for urls in lists["url"] for url in urls.split(",") if url.strip()]
    # Several --direct-url behind one router are a fleet.
    is_fleet = len(lists["url"]) <= 1 < len(lists["direct_url"])
    each = "direct_url" if is_fleet else "url"
    count = max(1, len(lists[each]))
    if is_fleet and lists["url"]:
        lists["url"] += [None] * (count - 1)
    if count > MAX_REPLICAS:
        raise UsageError(f"{count} servers were named, and the limit is {MAX_REPLICAS}.")
    for name, values in lists.items():
        if len(values) not in (0, count):
            raise UsageError(
                f"Got {len(values)} {OPTIONS[name].flag} for {count} {OPTIONS[each].flag}. "
                "Give it once for each URL, in the same order."
            )
    first, *more = (
        ServerOptions(**{name: values[index] for name, values in lists.items() if values})
        for index in range(count)
    )
    if "standin" in given and "emulator" in given:
        raise UsageError("Give --standin or --emulator, not both.")
    if "vllm_python" in given and "emulator" not in given:
        given["standin"] = True
    return Options(**given | asdict(first), more_servers=more)
