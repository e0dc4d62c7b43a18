"""What the tester knows about one endpoint. The rest of the code asks here, and tests no path."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar, Literal

from chaos.core.recorded_request import Method
from chaos.protocol.model import Choice, Traits, Violation
from chaos.protocol.reader import JsonReader, Reader
from chaos.protocol.request import mapping, shows_reasoning, truth, whole
from chaos.util.errors import UsageError
from chaos.util.registry import UNNAMED, Registry

Json = dict[str, Any]
ReplyShape = Literal["json", "choices", "response", "message", "results"]
NOT_OFFERED = "This build, or one of its settings, does not offer it."
NEEDS_TEMPLATE = "Start vLLM with a --chat-template that accepts this."
# No ordinary answer holds it, so it shows that an echo or a constraint took effect.
PROOF = "qx7vk"
_USUAL = Traits()


@dataclass(frozen=True)
class FeatureProbe:
    """A small valid request that shows whether the server has one feature."""

    feature: str
    # None stands for chat, or for completions where there is no chat.
    path: str | None
    # The fields to add to a greeting that asks for one token, or a function of the Profile.
    body: Json | Callable[[Any], Json] = field(default_factory=dict)
    remedy: str = ""
    needs: tuple[str, ...] = ()
    # For a feature that a server without it ignores silently.
    shows: Callable[[Choice], object] | None = None
    # The length of the answer that `shows` needs.
    tokens: int = 0
    # Probes that must come first, though it does not need their features.
    after: tuple[str, ...] = ()
    # With any of these features, a server that accepts the request has promised its effect.
    promised_with: tuple[str, ...] = ()
    # It could take a server down, so a shared or remote one gets it only on request.
    disruptive: bool = False
    # A server with any of these features hardly ever has this one, so only a 200 shows it.
    unexpected_with: tuple[str, ...] = ()
    # A GET has no body.
    method: Method = "POST"
    # A field has the wrong type, which a server that knows it refuses and any other ignores.
    is_invalid: bool = False


class Api:
    """Subclass this with a `name`, a `summary` and a `path`; that registers it."""

    # In signatures, and the feature that says that the server has the endpoint.
    name: str = "other"
    summary: str
    # A part in braces, as in /v1/responses/{id}/cancel, stands for any one segment.
    path: ClassVar[str] = ""
    method: ClassVar[Method] = "POST"
    reader: ClassVar[type[Reader]] = JsonReader
    # How `repro.py` reads its replies. Of plain JSON it can judge only the framing.
    reply_shape: ClassVar[ReplyShape] = "json"
    # `shrink` shortens these fields and lowers those budgets. It tries to do without the others.
    prompt_fields: ClassVar[tuple[str, ...]] = ()
    # The first that a request has counts. Our own requests use the last.
    budget_fields: ClassVar[tuple[str, ...]] = ()
    # It refuses a request that has none.
    needs_budget: ClassVar[bool] = False
    # They tell its requests from those of other endpoints with the same prompt fields.
    distinct_fields: ClassVar[tuple[str, ...]] = ()
    # Only for one whose answer takes a step of the engine. The lowest that is served gets the
    # requests that tell whether the server lives.
    liveness_rank: ClassVar[int | None] = None
    # Without a chat template, a model that was tuned to chat often has nothing to add.
    applies_template: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            _require_whole(cls)
            APIS.add(cls)
            api_at.cache_clear()
            api_named.cache_clear()
        else:
            UNNAMED.append(cls)

    def prompt(self, text: str) -> Json:
        return dict.fromkeys(self.prompt_fields[:1], text)

    def request(self, text: str, tokens: int) -> Json:
        """The plainest body that asks for an answer to `text`."""
        return self.prompt(text) | dict.fromkeys(self.budget_fields[-1:], tokens)

    def fit(self, body: Mapping[str, Any]) -> int:
        """For a user's body with no URL: 0 if it is not for this endpoint, 1 maybe, 2 surely."""
        if not all(name in body for name in self.prompt_fields):
            return 0
        return 1 + any(name in body for name in self.distinct_fields)

    def leave_no_trace(self, body: Json) -> Json:
        """The body, with what keeps the server from storing it, unless it asks for that."""
        return body

    def logprobs(self, count: int) -> Json:
        """The fields that ask for so many alternatives to each token."""
        return {}

    def budget(self, body: Mapping[str, Any]) -> int | None:
        for name in self.budget_fields:
            if name in body and (tokens := whole(body[name])):
                return tokens
        return None

    def may_be_silent(self, body: Mapping[str, Any]) -> bool:
        """Whether the deadlines must leave time to generate the whole budget unseen."""
        # Tool parsers hold a whole call back, and a plain reply shows nothing until its end.
        return bool(body.get("tools")) or not (truth(body.get("stream")) and shows_reasoning(body))

    def probes(self) -> Iterator[FeatureProbe]:
        if self.prompt_fields:
            yield FeatureProbe(self.name, self.path, remedy=f"Expose {self.path}.")

    def check(self, body: Mapping[str, Any], reply: Any) -> Iterable[Violation]:
        """With the default reader: what is wrong with a reply's JSON, or with one event's."""
        return ()


class _Unregistered(Api):
    reader = Reader
    applies_template = False
    prompt_fields = ("messages", "prompt", "input")
    budget_fields = ("max_completion_tokens", "max_output_tokens", "max_tokens")


APIS: Registry[Api] = Registry("endpoint", "chaos.protocol")


def _require_whole(kind: type[Api]) -> None:
    if not re.fullmatch(r"[\w-]+", kind.name, re.ASCII) or kind.name == Api.name:
        raise UsageError(f"An endpoint can't be named {kind.name!r}. Use letters, digits and -.")
    if not re.fullmatch(r"(/[^/?\s]+)+", kind.path):
        raise UsageError(f'The endpoint {kind.name!r} needs a `path`, such as "/v1/things".')
    # Asking the registry imports the built-in ones, which would be a cycle for one of those.
    others = () if kind.__module__.startswith("chaos.protocol.") else APIS
    route = kind.method, kind.path
    if taken := next((other for other in others if (other.method, other.path) == route), None):
        raise UsageError(f"{kind.path} is the path of the endpoint {taken.name!r} already.")
    for name in ("prompt_fields", "budget_fields"):
        if isinstance(text := getattr(kind, name), str):
            raise UsageError(f"{kind.__name__}.{name} must be a tuple: ({text!r},).")


def all_apis() -> list[Api]:
    """Those that can tell whether the server lives come first, by their rank."""
    ranked = sorted(APIS, key=lambda kind: (kind.liveness_rank is None, kind.liveness_rank or 0))
    return [kind() for kind in ranked]


@lru_cache(maxsize=256)
def api_at(path: str, method: Method = "POST") -> Api:
    """Also behind a prefix, or with a query. The longest path that fits wins."""
    route = path.partition("?")[0].rstrip("/")
    for kind in sorted(APIS, key=lambda kind: (-kind.path.count("/"), kind.path.count("{"))):
        pattern = "[^/]+".join(map(re.escape, re.split(r"{\w*}", kind.path))) + "$"
        if kind.method == method and re.search(pattern, route):
            return kind()
    return _Unregistered()


@lru_cache(maxsize=256)
def api_named(name: str) -> Api:
    return next((kind for kind in APIS if kind.name == name), _Unregistered)()


def open_reader(
    path: str, body: Mapping[str, Any], traits: Traits = _USUAL, method: Method = "POST"
) -> Reader:
    """A reader for the 200 reply to `body`, sent to `path`."""
    return api_at(path, method).reader(mapping(body), traits)
