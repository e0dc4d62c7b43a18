"""A run's options as the user typed them, the same from `vllm-chaos soak` and from Locust."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from chaos.errors import UsageError

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_METRICS_PORT = 9646
GRAFANA_TOKEN = "GRAFANA_TOKEN"
DEFAULT_MASTER_PORT = 5557
TOKEN_VARIABLE = "VLLM_CHAOS_WORKER_TOKEN"
MOST_REPLICAS = 32
# The ways to run real vLLM without a GPU. Each is an option and a command.
SimulatorName = Literal["standin", "emulator"]

HELP = {
    "scenario": "A scenario's TOML file, or the name of a built-in one.",
    "vllm_python": "The Python or environment whose vLLM --standin (implied) or --emulator runs.",
    "direct_url": "vLLM's own URL, for watching, when the load goes through a gateway.",
    "server_log": "The server's log file, for root causes and CancelledErrors.",
    "server_log_command": "A command that prints the log, such as 'kubectl logs -f POD'.",
    "pid": "The server's process id (or its supervisor's), to watch it and for process faults.",
    "tool_server": "The `vllm-chaos tool-server` that the server uses, for the mcp workload.",
    "probe_dir": "The directory of the server's probe, for task and step faults. See probe-env.",
    "rate": "Start sessions at random at this rate, whatever the server does; users cap them.",
    "seed": "Decides every request and the fault schedule. Default: a new one.",
    "out": "The run folder. Default: a new one under runs/.",
    "resume": "Carry on the run in --out, or start it if there is none.",
    "strict": "Warnings fail the run too.",
    "fail_fast": "Stop at the first finding that fails the run.",
    "until": "Stop at the first finding with this signature. * and ? are wildcards.",
    "omit_prompts": "Keep your own prompts, and whatever could quote them, out of the run's files.",
    "baseline": "An earlier run's folder. Errors that it had as often become warnings.",
    "on_exit": "A command to run however the run ends.",
    "workloads": "Comma-separated workloads, each NAME or NAME=WEIGHT.",
    "faults": "Comma-separated faults, or none.",
    "plugin": "A Python file with workloads, faults or checks of your own. May be repeated.",
    "model": "The model to ask for. Default: the first that the server lists.",
    "random_weights": "The model has random weights, so its answers need make no sense.",
    "api_key_env": "The variable that holds the API key. Default: VLLM_API_KEY, OPENAI_API_KEY.",
    "api_key_file": "A file that holds the API key. It is read again after a 401.",
    "ca_file": "Verify the server's certificate against this CA file.",
    "insecure": "Do not verify the server's certificate.",
    "header": "An extra request header, 'Name: value'. May be repeated.",
    "extra_body": "A JSON object whose fields are added to every request.",
    "connect_timeout": "The longest wait for a connection. Default: 10s.",
    "stall_timeout": "The longest wait between two tokens. Default: 30s.",
    "first_token_timeout": "The longest wait for a first token. Default: 4 stall timeouts.",
    "startup_timeout": "The longest wait for a starting server's first token. Default: 30m.",
    "metrics_port": f"The exporter's port; 0 picks a free one. Default: {DEFAULT_METRICS_PORT}.",
    "metrics_host": "The exporter's address. Default: 127.0.0.1.",
    "grafana_url": f"Post faults to this Grafana as annotations. The token is in {GRAFANA_TOKEN}.",
    "allow_disruption": "Permit what could take down a server that is remote or has other users.",
}


class ServerOptions(Struct, frozen=True, omit_defaults=True):
    """Those that are given once for each server."""

    url: str | None = None
    direct_url: str | None = None
    server_log: str | None = None
    server_log_command: str | None = None
    pid: int | None = None
    probe_dir: str | None = None


PER_SERVER = ServerOptions.__struct_fields__


class Options(Struct, frozen=True, kw_only=True, omit_defaults=True):
    scenario: str | None = None
    url: str | None = None
    server_command: list[str] = []
    standin: bool = False
    emulator: bool = False
    vllm_python: str | None = None
    direct_url: str | None = None
    server_log: str | None = None
    server_log_command: str | None = None
    pid: int | None = None
    tool_server: str | None = None
    probe_dir: str | None = None
    no_probe: bool = False
    duration: str | None = None
    users: int | None = None
    rate: float | None = None
    seed: int | None = None
    out: str | None = None
    resume: bool = False
    workers: int | None = None
    remote_workers: int | None = None
    master_address: str | None = None
    strict: bool = False
    fail_fast: bool = False
    until: str | None = None
    omit_prompts: bool = False
    baseline: str | None = None
    on_exit: str | None = None
    workloads: str | None = None
    faults: str | None = None
    model: str | None = None
    random_weights: bool = False
    api_key_env: str | None = None
    api_key_file: str | None = None
    ca_file: str | None = None
    insecure: bool = False
    header: list[str] = []
    extra_body: str | None = None
    connect_timeout: str | None = None
    stall_timeout: str | None = None
    first_token_timeout: str | None = None
    startup_timeout: str | None = None
    metrics_port: int | None = None
    metrics_host: str | None = None
    grafana_url: str | None = None
    allow_disruption: bool = False
    preflight: bool = False
    plugin: list[str] = []
    # The mix of a locustfile's users. It applies unless a scenario or `workloads` names another.
    locustfile_mix: dict[str, float] = {}
    from_locust: bool = False
    # The servers after the first, whose own options are the fields above.
    more_servers: list[ServerOptions] = []

    @property
    def simulator(self) -> SimulatorName | None:
        return "emulator" if self.emulator else "standin" if self.standin else None

    def for_each_server(self) -> "list[Options]":
        return [self, *(replace(self, **asdict(server)) for server in self.more_servers)]


def options_from(given: dict[str, Any]) -> Options:
    """Each of PER_SERVER is a list here, and a URL may be several with commas between."""
    lists = {name: list(given.get(name) or ()) for name in PER_SERVER}
    lists["url"] = [url for urls in lists["url"] for url in urls.split(",") if url.strip()]
    count = max(1, len(lists["url"]))
    if count > MOST_REPLICAS:
        raise UsageError(f"{count} servers were named, and the limit is {MOST_REPLICAS}.")
    for name, values in lists.items():
        if len(values) not in (0, count):
            raise UsageError(
                f"Give --{name.replace('_', '-')} once for each URL, in the same order: "
                f"it is there {len(values)} times, for {count}."
            )
    first, *more = (
        ServerOptions(**{name: values[index] for name, values in lists.items() if values})
        for index in range(count)
    )
    if given.get("standin") and given.get("emulator"):
        raise UsageError("Give --standin or --emulator, not both.")
    if given.get("vllm_python") is not None and not given.get("emulator"):
        given = given | {"standin": True}
    return Options(**given | asdict(first), more_servers=more)
