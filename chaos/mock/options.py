"""How a mock server is set up."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from chaos.util.durations import parse_duration
from chaos.util.errors import UsageError, did_you_mean

VLLM_VERSION = "0.35.0"
FEATURES = (
    *("chat-template", "tools", "responses", "metrics", "structured-outputs"),
    *("system-role", "parallel-results", "messages", "responses-store"),
)
QUIRKS = {
    "crlf": "Event lines end in CRLF.",
    "comments": "A comment comes before every event.",
    "tiny-writes": "Events are split at any byte, each piece in a write of its own.",
    "multi-token-chunks": "One event carries three tokens.",
    "close-delimited": "A stream has no chunked encoding and ends when the connection does.",
}
HELP = {
    "port": "Port to listen on; 0 picks a free one.",
    "host": "Address to listen on.",
    "model": "Name of the served model.",
    "defect": "Plant a defect, as NAME or NAME:N. Repeatable; see --list-defects.",
    "quirk": f"Behave oddly but legally. Repeatable: {', '.join(QUIRKS)}.",
    "without": f"Lack a feature. Repeatable: {', '.join(FEATURES)}.",
    "token_interval": "Time between engine steps; 0 runs flat out.",
    "startup_delay": "Refuse connections for this long at the start.",
    "shutdown_timeout": "After SIGTERM, wait up to this many seconds for open requests.",
    "api_key": "Require this bearer token under /v1. Also read from VLLM_API_KEY.",
    "ssl_certfile": "Serve HTTPS with this certificate.",
    "ssl_keyfile": "The certificate's key.",
    "root_path": "Serve only under this base path.",
    "max_num_seqs": "Sequences that run at once; more wait.",
    "data_parallel_size": "Engines, each with gauges of its own.",
    "dev_mode": "Serve the routes for operators, such as /pause and /sleep.",
    "max_queue": "Sequences that may wait; more get 503.",
    "kv_cache_tokens": "Publish a KV cache of this size, and queue and preempt when it is full.",
    "max_model_len": "Context length in tokens.",
    "max_logprobs": "Most top logprobs that a request may ask for.",
    "runner": "generate, or pooling for embeddings, scores, rankings and classes.",
    "lora_modules": "Serve a LoRA adapter, as NAME or NAME=PATH. Repeatable.",
    "max_images": "Pictures that a chat may hold.",
    "access_log": "Print a line for each request.",
    "list_defects": "List the defects and quirks, and exit.",
}


@dataclass(frozen=True)
class MockOptions:
    port: int = 8000
    host: str = "127.0.0.1"
    model: str = "mock"
    defect: Sequence[str] = ()
    quirk: Sequence[str] = ()
    without: Sequence[str] = ()
    token_interval: str = "20ms"
    startup_delay: str = "0"
    shutdown_timeout: int = 0
    api_key: str | None = None
    ssl_certfile: str | None = None
    ssl_keyfile: str | None = None
    root_path: str = ""
    max_num_seqs: int = 8192
    data_parallel_size: int = 1
    dev_mode: bool = False
    max_queue: int | None = None
    kv_cache_tokens: int | None = None
    max_model_len: int = 8192
    max_logprobs: int = 20
    runner: str = "generate"
    lora_modules: Sequence[str] = ()
    max_images: int = 0
    access_log: bool = False

    def __post_init__(self) -> None:
        require_known("quirk", self.quirk, QUIRKS)
        require_known("feature", self.without, FEATURES)
        require_known("runner", [self.runner], ("generate", "pooling"))
        for name, least, most in (
            ("port", 0, 65535),
            ("shutdown_timeout", 0, 10**6),
            ("max_num_seqs", 1, 10**6),
            ("data_parallel_size", 1, 64),
            ("max_queue", 0, 10**6),
            ("kv_cache_tokens", 2, 10**9),
            ("max_model_len", 2, 10**7),
            ("max_logprobs", 0, 1000),
            ("max_images", 0, 1000),
        ):
            value = getattr(self, name)
            if value is not None and not least <= value <= most:
                raise UsageError(f"{flag(name)} must be from {least} to {most}, not {value}.")
        self.seconds("token_interval")
        self.seconds("startup_delay")
        if self.ssl_keyfile and not self.ssl_certfile:
            raise UsageError("--ssl-keyfile needs --ssl-certfile.")

    def seconds(self, name: str) -> float:
        try:
            return parse_duration(getattr(self, name))
        except ValueError as error:
            raise UsageError(f"{flag(name)}: {error}") from None


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def require_known(kind: str, names: Sequence[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise UsageError(f"There is no {kind} {name!r}. {did_you_mean(name, known)}")
