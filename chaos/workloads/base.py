"""What a workload is."""

from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any, ClassVar, NamedTuple

from chaos.core.recorded_request import Method
from chaos.core.sections import convert
from chaos.protocol import Answer, Violation
from chaos.protocol.chat import ChatApi
from chaos.protocol.completions import CompletionsApi
from chaos.protocol.responses import ResponsesApi
from chaos.scenario import Section
from chaos.util.errors import UsageError
from chaos.util.registry import Registry
from chaos.wire import Profile, SocketPlan

CHAT, COMPLETIONS, RESPONSES = ChatApi.path, CompletionsApi.path, ResponsesApi.path

TEXT_APIS = (ChatApi.name, CompletionsApi.name)

Verify = Callable[[Answer], Iterable[Violation]]


@dataclass(frozen=True)
class Request:
    path: str
    body: dict[str, Any]
    headers: Mapping[str, str] = field(default_factory=dict)
    # A 4xx is a correct reply to this request.
    invites_refusal: bool = False
    # Checks that only the workload can make, run on a whole and otherwise sound answer.
    verify: Verify | None = None
    # A disconnect that is part of the workload, in place of the scenario's socket faults.
    drop: SocketPlan | None = None
    # It is wrong on purpose, so a 500 or a cut in place of the refusal is only a warning.
    is_invalid: bool = False
    # What is wrong with it, as FIELD=VALUE. Its finding is named after the field.
    edge: str = ""
    # It has a field that may change the reply in any way, so that only valid JSON is owed.
    has_unknown_reply: bool = False
    # The prompt orders the model to repeat this word.
    word_to_repeat: str = ""
    # The body of a GET is sent as its query.
    method: Method = "POST"
    # The `Answer.id` of the session's latest reply, which the path or the body names. A 404 is
    # then a correct reply, since another replica never had it, unless `Profile.has_one_store`.
    previous_id: str = ""
    # What the server holds of the session's earlier turns. The answer may repeat its markers.
    earlier_text: str = ""
    # The verdict counts its successes under this name.
    case: str = ""
    # It takes minutes, so a load that comes to rest drops it rather than wait.
    is_dropped_at_rest: bool = False
    # So many more of it go out at the same moment, each on a connection of its own.
    copies: int = 0


class Place(NamedTuple):
    """Where in a run a workload's instance stands. Each worker has its own instance."""

    seed: int = 0
    rank: int = 0
    workers: int = 1
    fatal_edges: tuple[str, ...] = ()


class Turn(NamedTuple):
    request: Request
    answer: Answer | None


# Yields requests one by one, and is sent each one's answer, or None unless it succeeded.
Session = Generator[Request, Answer | None, None]


class Workload:
    """Subclass this with a `name`, a `summary` and a `session`; that registers it."""

    name: str
    summary: str
    # Features of the server that it needs; see `Profile.features`.
    needs: ClassVar[tuple[str, ...]] = ()
    # It needs at least one of these too.
    needs_one_of: ClassVar[tuple[str, ...]] = ()
    # It is for one kind of model. Unless it is named, a server of another kind skips it quietly.
    is_optional: ClassVar[bool] = False
    # Features that it can do without. Each is tried, and the user is told of those that lack.
    uses: ClassVar[tuple[str, ...]] = ()
    # The same, for features whose lack costs nothing worth telling.
    adapts_to: ClassVar[tuple[str, ...]] = ()
    # It could take a server down, so a shared or remote one gets it only on request.
    disruptive: ClassVar[bool] = False
    # Its tools or constraints have the engine compile grammars, whose cache looks like a leak.
    compiles_grammars: bool = False
    # The server's caches of pictures look like a leak while they fill.
    sends_pictures: bool = False
    # Its requests have the server call our tool server.
    uses_tool_server: ClassVar[bool] = False
    # Its prompts are the user's own, which --omit-prompts masks. So are those of any plugin.
    sends_users_text: ClassVar[bool] = False
    # Its prompts all call for different answers of many words, so a sound model gives such.
    asks_for_prose: ClassVar[bool] = False
    # It wants the server's request fields and its vocabulary and block sizes in the profile.
    surveys_inputs: ClassVar[bool] = False
    # A replay may build it from a bundle's options, since that opens no file and starts no engine.
    is_built_for_replay: ClassVar[bool] = True
    place = Place()

    class Options(Section, frozen=True):
        pass

    def __init_subclass__(cls) -> None:
        for field_name in ("needs", "needs_one_of", "uses", "adapts_to"):
            if isinstance(text := getattr(cls, field_name), str):
                raise UsageError(f"{cls.__name__}.{field_name} must be a tuple: ({text!r},).")
        if "name" in vars(cls):
            WORKLOADS.add(cls)

    def __init__(self, profile: Profile, options: Mapping[str, Any]) -> None:
        self.profile = profile
        self.options: Any = convert(options, self.Options)

    @classmethod
    def features_to_try(cls, options: Mapping[str, Any]) -> Iterable[str]:
        return (*cls.needs, *cls.needs_one_of, *cls.uses, *cls.adapts_to)

    def left_out(self) -> Iterable[tuple[str, str]]:
        """What it was given and does not send as it is, each with the reason, to tell the user."""
        return ()

    def session(self, rng: Random) -> Session:
        """One user's requests in a row. All chance must come from `rng`."""
        raise NotImplementedError

    def check_for(self, request: Request, earlier: list[Turn]) -> Verify | None:
        """The `verify` of a replayed request, from its body alone, so that it can be shrunk."""
        return None

    def follow_up(self, request: Request, answer: Answer) -> Iterable[Request]:
        """Requests that check this very answer. A replay makes them anew from its own."""
        return ()

    def put_back(self, request: Request, may_be_down: bool = False) -> None:
        """The server neither answered nor refused this edge, so it is still untested."""

    def is_set_aside(self, edge: str) -> bool:
        """Whether the edge is known, or bound, to take the server down."""
        return edge in self.place.fatal_edges

    def did_its_job(self, answer: Answer) -> bool:
        """Whether this answer shows the feature that the workload is there to exercise."""
        return True


WORKLOADS: Registry[Workload] = Registry("workload", "chaos.workloads", is_replaceable=True)
