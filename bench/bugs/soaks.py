"""The soaks of the benchmark: each is a server, and the options that a user would give for it."""

from dataclasses import dataclass

from bench import integrity
from bench.speed.rig import ROOT
from chaos.standin.releases import NEWEST

# A soak that has not found all of its defects by then has missed them.
LIMIT = "--duration 5m"


@dataclass(frozen=True)
class Server:
    options: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    simulator: str = "standin"
    release: str = NEWEST


@dataclass(frozen=True)
class Soak:
    name: str
    words: str
    server: Server = Server()
    # The tester then has a URL, a log and a process id, and is told nothing about the model.
    is_attached: bool = True
    # The fault that tests/real/emulator/site/planted_faults.py is to put into the model runner.
    planted: str = ""
    needs_router: bool = False


def _serving(options, simulator="standin", **variables):
    return Server(tuple(options.split()), tuple(variables.items()), simulator)


def _parsers(name, options, **variables):
    words = f"--workloads tools,twins,structured,responses {LIMIT}"
    return Soak(name, words, _serving(options, **variables))


_THREADS = "--workloads threads --duration 10s --stall-timeout 8s --faults none"
_TEXT = f"--workloads tools,twins,sampling {LIMIT}"
_BOUNDARY = f"--workloads boundary {LIMIT}"
_OPERATOR_ACTIONS = "abort-requests,pause-abort,resume-while-asleep,pause-wait,sleep"
_MIDDLEWARE = "bench.bugs.middleware.pass_on"
_EAGLE = Server(("--max-model-len", "1024", *integrity.speculation("eagle")), (), "emulator")
_PLANTED = Server(tuple(map(str, integrity.SERVERS["bfloat16-draft"][0])), (), "emulator")

_ALL = [
    Soak("release", "release --duration 1m", is_attached=False),
    Soak("threads", _THREADS, is_attached=False),
    Soak("hermes", _TEXT),
    Soak("boundary", _BOUNDARY),
    _parsers("deepseek", "--tool-call-parser deepseek_v31 --reasoning-parser deepseek_r1"),
    _parsers("gpt-oss", "--tool-call-parser openai"),
    _parsers("mistral", "--tool-call-parser mistral"),
    _parsers(
        "llama3", "--tool-call-parser llama3_json --structured-outputs-config.backend guidance"
    ),
    _parsers("olmo3", "--reasoning-parser olmo3", VLLM_USE_EXPERIMENTAL_PARSER_CONTEXT="1"),
    Soak(
        "mcp",
        "cancel-scope --duration 2m",
        _serving(f"--tool-call-parser openai --middleware {_MIDDLEWARE}", PYTHONPATH=str(ROOT)),
        is_attached=False,
    ),
    Soak(
        "operator",
        f"--workloads responses --faults {_OPERATOR_ACTIONS} --duration 30s",
        _serving("--api-server-count 2", VLLM_SERVER_DEV_MODE="1"),
    ),
    Soak(
        "runner",
        _BOUNDARY,
        _serving("tiny-vision --max-model-len 1024", "emulator"),
        is_attached=False,
    ),
    Soak(
        "generate",
        f"--workloads boundary-generate {LIMIT}",
        _serving("tiny --max-model-len 1024 --enable-scale-out", "emulator"),
        is_attached=False,
    ),
    Soak("speculation", f"--workloads sampling {LIMIT}", _EAGLE),
    *(
        Soak(fault, f"--workloads integrity {LIMIT}", _PLANTED, planted=fault)
        for fault in integrity.FAULTS
    ),
    Soak(
        "fleet",
        "examples/fleets/prefill-decode.toml --duration 1m",
        _serving("tiny --max-model-len 400", "emulator"),
        is_attached=False,
        needs_router=True,
    ),
    Soak("0.10.2-hermes", _TEXT, Server(release="0.10.2")),
    Soak("0.10.2-twins", f"--workloads twins {LIMIT}", Server(release="0.10.2"), is_attached=False),
    Soak("0.10.2-boundary", _BOUNDARY, Server(release="0.10.2"), is_attached=False),
    Soak("0.5.4-default", "--duration 30s --no-probe", Server(release="0.5.4"), is_attached=False),
    Soak("0.4.2-threads", _THREADS, Server(release="0.4.2"), is_attached=False),
]
SOAKS = {soak.name: soak for soak in _ALL}
