"""A bundle: one finding, and what it takes to bring it about again. One JSON file."""

from pathlib import Path

import msgspec
from msgspec import Struct, field

from chaos.checks.base import Finding
from chaos.core.recorded_request import RecordedRequest
from chaos.events import ResourceSample, ServerSample
from chaos.scenario import FaultChoice, Timeouts, WorkloadChoice, to_plain
from chaos.store.documents import FORMAT, read_document
from chaos.store.migration import upgrade_finding
from chaos.triage import RootCause
from chaos.util.errors import UsageError
from chaos.util.files import PRIVATE, write_whole
from chaos.util.text import Redactor
from chaos.wire import Profile

LARGEST_FILE = 128 * 1024 * 1024
# Fields with a fixed vocabulary, which a key that happens to be such a word must not spoil.
_OUR_OWN_WORDS = frozenset({"event", "kind", "severity", "covered_by", "act", "phase", "features"})


class Firing(Struct):
    at: float
    choice: FaultChoice
    seconds: float = 0.0
    lethal: bool = False


class Environment(Struct):
    tester_version: str
    # The tester's. The platform is the server's too if it was launched.
    python: str
    platform: str
    url: str
    server_version: str | None
    server_command: list[str]
    standin: bool = False
    vllm_python: str | None = None
    emulator: bool = False
    # The command as it ran, with a simulator's defaults. `server_command` is as it was typed.
    launched: list[str] = []


class Replays(Struct):
    tries: int
    hits: int

    @property
    def is_possible(self) -> bool:
        return 0 < self.hits <= self.tries <= 10**9


class Bundle(Struct, kw_only=True):
    format: int = FORMAT
    finding: Finding
    root_cause: RootCause | None = None
    environment: Environment
    # How many requests the run had made by then.
    requests: int
    # And how often each fault had fired.
    faults_fired: dict[str, int] = {}
    profile: Profile
    timeouts: Timeouts = field(default_factory=Timeouts)
    workloads: list[WorkloadChoice] = []
    prompts_omitted: bool = False
    log: str = ""
    metrics: list[ServerSample] = []
    resources: ResourceSample | None = None
    # The times of these two are seconds from the finding's moment.
    faults: list[Firing] = []
    flights: list[RecordedRequest] = []
    # How often it came back while it was shrunk.
    replays: Replays | None = None

    @property
    def is_lethal(self) -> bool:
        return self.finding.declared.loses_server


def write_bundle(path: Path, bundle: Bundle, redactor: Redactor, mode: int = PRIVATE) -> None:
    plain = redactor.values(msgspec.to_builtins(bundle, enc_hook=to_plain), keep=_OUR_OWN_WORDS)
    text = msgspec.json.format(msgspec.json.encode(plain), indent=1).decode()
    write_whole(path, f"{text}\n", mode)


def read_bundle(path: Path) -> Bundle:
    if path.is_dir():
        found = sorted([*path.glob("bundles/*.json"), *path.glob("*.json")])
        names = [f"\n  {file}" for file in found if file.name != "verdict.json"][:20]
        raise UsageError(f"{path} is a folder. Name one bundle.{''.join(names)}")
    bundle = read_document(path, Bundle, "a bundle", LARGEST_FILE)
    bundle.finding = upgrade_finding(bundle.finding)
    return bundle
