"""What to do: the scenario, as read from a file and overridden by options."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from chaos.util.durations import parse_duration

MAX_USERS = 100_000
Users = Annotated[int, Meta(ge=1, le=MAX_USERS)]
Rate = Annotated[float, Meta(gt=0, le=100_000)]
Share = Annotated[float, Meta(gt=0, le=1)]
Weight = Annotated[float, Meta(gt=0, le=1e6)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
NonEmptyText = Annotated[str, Meta(min_length=1)]
# What a server of a fleet is for.
Role = Literal["replica", "prefill", "decode"]


class Duration(float):
    """Seconds. Files spell it with a unit."""


class Moment(str):
    """A time into the run: a duration, or a share of the run such as `40%`."""

    @property
    def is_relative(self) -> bool:
        return self.endswith("%")

    def seconds_into(self, run_duration: float) -> float:
        if not self.is_relative:
            return parse_duration(self)
        if not self[:-1].replace(".", "", 1).isdecimal() or float(self[:-1]) >= 100:
            raise ValueError(f"{str(self)!r} is not a share of the run from 0% to under 100%.")
        return run_duration * float(self[:-1]) / 100


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a scenario file. Faults and workloads describe their options with it too."""


class Timeouts(Section, frozen=True):
    connect: Duration = Duration(10)
    stall: Duration = Duration(30)
    first_token: Duration | None = None
    startup: Duration | None = None
    idle: Duration = Duration(15)
    slow_start: Duration | None = None

    @property
    def slow_start_limit(self) -> float:
        """The default is the 300 s that vLLM itself allows a step."""
        return self.slow_start or 10 * self.stall

    @property
    def first_token_limit(self) -> float:
        return self.first_token or 4 * self.stall

    @property
    def startup_limit(self) -> float:
        return self.startup or 1800


class Client(Section, frozen=True):
    model: NonEmptyText | None = None
    api_key_env: NonEmptyText | None = None
    api_key_file: NonEmptyText | None = None
    ca_file: NonEmptyText | None = None
    insecure: bool = False
    headers: dict[str, str] = {}
    extra_body: dict[str, Any] = {}


class ServerSection(Section, frozen=True):
    """What the user declares about the server, since no request can find it out."""

    deterministic: bool = False
    raw_logits: bool = False
    strict_tools: bool = True
    random_weights: bool = False


class Leaks(Section, frozen=True):
    warm_up: Duration = Duration(120)
    interval: Duration = Duration(5)


class FleetServers(Section, frozen=True):
    """Servers of a fleet that are alike."""

    role: Role = "replica"
    count: Annotated[int, Meta(ge=1, le=1000)] = 1
    # In place of the command after `--`, and added to either.
    command: list[str] = []
    args: list[str] = []
    env: dict[Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*\Z")], str] = {}


class Fleet(Section, frozen=True):
    servers: list[FleetServers] = []
    router: list[str] = []
    router_config: str = ""
    # Commands that make the router let go of one replica, and use it again.
    take_out: list[str] = []
    put_back: list[str] = []
    failover: Duration = Duration(10)
    drain: Duration = Duration(120)
    rejoin: Duration = Duration(300)


class WorkloadChoice(Section, frozen=True):
    name: str
    weight: Weight = 1.0
    options: dict[str, Any] = {}


class FaultChoice(Section, frozen=True):
    name: str
    at: list[Moment] = []
    every: Duration | None = None
    random: Duration | None = None
    lasts: Duration | None = None
    overlap: bool = False
    share: Share | None = None
    # The role or name of the part of a fleet that it strikes.
    on: NonEmptyText | None = None
    options: dict[str, Any] = {}


class Stage(Section, frozen=True):
    kind: Literal["ramp", "hold", "burst", "idle"]
    duration: Duration
    users: Users | None = None
    rate: Rate | None = None


class Waiver(Section, frozen=True):
    signature: NonEmptyText
    reason: NonEmptyText


class Gate(Section, frozen=True):
    """The limits of a release."""

    unplanned_deaths: Annotated[int, Meta(ge=0)] = 0
    failure_rate: Annotated[float, Meta(ge=0, le=1)] | None = None
    unserved_rate: Annotated[float, Meta(ge=0, le=1)] = 0.01
    cancelled_errors_per_million: Amount | None = None
    first_token: Duration | None = None
    inter_token: Duration | None = None
    percentile: Annotated[float, Meta(gt=0, lt=100)] = 99.0
    recovery: Duration | None = None
    leak_mb_per_hour: Amount | None = None
    fail_fast: bool = False


class Scenario(Section, frozen=True):
    description: str = ""
    duration: Duration | None = None
    users: Users | None = None
    rate: Rate | None = None
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    plugins: list[str] = []
    workloads: list[WorkloadChoice] = []
    faults: list[FaultChoice] = []
    stages: list[Stage] = []
    waivers: list[Waiver] = []
    on_exit: list[str] = []
    gate: Gate = field(default_factory=Gate)
    timeouts: Timeouts = field(default_factory=Timeouts)
    client: Client = field(default_factory=Client)
    server: ServerSection = field(default_factory=ServerSection)
    leaks: Leaks = field(default_factory=Leaks)
    fleet: Fleet = field(default_factory=Fleet)

    def stage_kind_at(self, elapsed: float) -> str:
        """The stages repeat. A scenario without any holds its load."""
        into = elapsed % (sum(stage.duration for stage in self.stages) or 1)
        for stage in self.stages:
            if into < stage.duration:
                return stage.kind
            into -= stage.duration
        return "hold"


def to_plain(value: object) -> float | str:
    """msgspec's encoding hook for the two types above."""
    if isinstance(value, Duration):
        return float(value)
    if isinstance(value, Moment):
        return value[:]
    raise NotImplementedError(type(value))


def from_plain(kind: type, value: object) -> object:
    """The inverse of `to_plain`."""
    return kind(value)


def from_spelling(kind: type, value: object) -> object:
    """msgspec's decoding hook for what a user wrote."""
    if kind is Moment:
        Moment(value).seconds_into(1)
        return Moment(value)
    seconds = parse_duration(str(value))
    if not seconds:
        raise ValueError("The duration must be above zero.")
    return Duration(seconds)
