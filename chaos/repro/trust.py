"""A bundle may come from anyone: what it must be like, and what it may do only when asked."""

import re
from collections.abc import Iterator

from chaos.config.endpoint import HEADER_NAME
from chaos.config.scenario_file import require_shallow
from chaos.core.recorded_request import RecordedRequest, is_plain_id
from chaos.faults import FAULTS, ScheduledFault
from chaos.faults.base import Fault
from chaos.protocol import APIS
from chaos.repro.case import LONGEST_SPAN, Case, body_of
from chaos.store.bundle import Bundle, Firing
from chaos.util.errors import UsageError
from chaos.util.text import shorten

MAX_REQUESTS, MAX_FAULTS, DEEPEST_BODY = 20_000, 1000, 100
_DAY = 24 * LONGEST_SPAN
_MAX_COUNTED = 2**53
# vLLM's other endpoints that only answer.
_HARMLESS = re.compile(r"/v1/(messages|score|rerank)|/(tokenize|detokenize)")
# With these, one request could carry another, or reach another server behind a gateway.
_OF_THE_CONNECTION = ("content-length", "transfer-encoding", "host")


def require_sound(bundle: Bundle, name: str) -> None:
    if problem := next(_problems(bundle), None):
        raise UsageError(f"{name}: {problem}")


def why_harmful(case: Case) -> str | None:
    """What a replay would do to a server besides asking it for answers."""
    for firing in case.faults:
        kind = FAULTS[firing.choice.name]
        if issubclass(kind, ScheduledFault) and kind.disruptive:
            return f"fires the fault {kind.name}"
    takes_prompts = {api.path for api in APIS if api.prompt_fields}
    for request in case.requests:
        only_answers = request.path in takes_prompts or _HARMLESS.fullmatch(request.path)
        if not (only_answers or _is_about_own_reply(request)):
            verb = "fetches" if request.method == "GET" else "posts to"
            return f"{verb} {shorten(request.path, 100)}"
    return None


def _is_about_own_reply(request: RecordedRequest) -> bool:
    """A replay sends it only for a reply that it got itself."""
    paths = {api.path.replace("{id}", request.previous_id) for api in APIS if "{id}" in api.path}
    return bool(request.previous_id) and request.path in paths


def _problems(bundle: Bundle) -> Iterator[str]:
    requests, faults, timeouts = bundle.flights, bundle.faults, bundle.timeouts
    times = [at for one in requests for at in (one.started, one.ended or 0)]
    times += [at for one in faults for at in (one.at, one.seconds)]
    is_too_many = len(requests) > MAX_REQUESTS or len(faults) > MAX_FAULTS
    if is_too_many or any(abs(at) > _DAY for at in times):
        yield (
            f"It exceeds the limits: {MAX_REQUESTS:,} requests and {MAX_FAULTS:,} faults "
            "within a day."
        )
    waits = (timeouts.connect, timeouts.stall, timeouts.first_token_limit, timeouts.idle)
    if not all(0 < seconds <= 4 * 366 * _DAY for seconds in waits):
        yield "A timeout is not a duration above zero."
    counts = [bundle.requests, bundle.finding.count, *bundle.faults_fired.values()]
    counts += [bundle.profile.max_logprobs, bundle.profile.context_length]
    if not all(0 <= count <= _MAX_COUNTED for count in counts):
        yield "A count is negative, or too large."
    if bundle.replays and not bundle.replays.is_possible:
        yield "`replays` must have at least one hit, and no more hits than tries."
    for request in requests:
        yield from _problems_of_request(request)
    for firing in faults:
        yield from _problems_of_fault(firing)


def _problems_of_request(request: RecordedRequest) -> Iterator[str]:
    try:
        require_shallow(body := body_of(request), limit=DEEPEST_BODY)
        if not isinstance(body, dict):
            raise ValueError
    except (ValueError, RecursionError, UsageError):
        what = f"a JSON object of at most {DEEPEST_BODY} levels"
        yield f"The body of request {request.name} is not {what}."
    if request.previous_id and not is_plain_id(request.previous_id):
        yield f"The previous_id of request {request.name} is not an id."
    for name, value in request.headers.items():
        if not (HEADER_NAME.fullmatch(name) and value.isprintable()):
            yield f"A header of request {request.name} is not printable."
        if name.lower() in _OF_THE_CONNECTION:
            yield f"Request {request.name} sets the header {name}, which is the client's own."


def _problems_of_fault(firing: Firing) -> Iterator[str]:
    choice = firing.choice
    if not 0 <= (choice.lasts or 0) <= _DAY:
        yield f"The fault {choice.name} must last between no time and a day."
    if kind := known_fault(choice.name):
        try:
            if not isinstance(kind(choice), ScheduledFault):
                yield f"{choice.name} strikes single requests, so it can't be under `faults`."
        except UsageError as error:
            yield f"The fault {choice.name}: {error}"


def known_fault(name: str) -> type[Fault] | None:
    """None also for one that would run a command, which a bundle must not choose."""
    return next((kind for kind in FAULTS if kind.name == name and not kind.commands), None)
