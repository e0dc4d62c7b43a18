"""The Markdown bug report. Text from users, models and servers stays inside code."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from chaos.core.known_defects import known_defects
from chaos.core.options import DEFAULT_URL
from chaos.core.recorded_request import LEAVING_ACTS, RecordedRequest, SocketFaultSpec
from chaos.faults import FAULTS
from chaos.protocol.kinds import CONTAMINATION
from chaos.protocol.request import with_query
from chaos.report.markdown import code_block, code_span
from chaos.repro import parser_script
from chaos.repro.case import body_of
from chaos.repro.likeness import is_death
from chaos.repro.local_paths import with_public_model, without_paths
from chaos.repro.parser_script import ParserScript
from chaos.repro.plain_command import names_a_made_up_model, plain_command
from chaos.repro.raw_text import RawText
from chaos.repro.script import sign_for
from chaos.repro.standalone import signs
from chaos.store.bundle import Bundle
from chaos.util.text import shorten

SECURITY_FORM = "https://github.com/vllm-project/vllm/security/advisories/new"
_MAX_STEPS = 10
# In characters. An issue on GitHub holds 65,536.
_LONGEST_TITLE, _LONGEST_BODY, _LONGEST_SCRIPT = 80, 4000, 16_000
_WENT_WRONG = "\n\nIn the run, this was the request that went wrong."
_LEAVING = {"fin": "Close the connection", "rst": "Reset the connection (RST)"}
_PHASES = {
    "upload": "halfway through the upload",
    "submit": "as soon as the request is sent",
    "tool-call": "inside a tool call",
}


@dataclass
class Extras:
    """What `shrink` learns beside the bundle."""

    collected_env: str = ""
    raw_text: RawText | None = None
    parser_script: ParserScript | None = None
    dies_of_anything: bool = False


def security_warning(bundle: Bundle, extras: Extras) -> str | None:
    """For what a client can do to other users with requests alone."""
    if bundle.faults or extras.dies_of_anything:
        return None
    if not (bundle.is_lethal or bundle.finding.declared is CONTAMINATION):
        return None
    harm = "take the server down" if bundle.is_lethal else "read another user's text"
    return (
        f"Any client can {harm} this way, so do not open a public issue. "
        f"Report it privately at {SECURITY_FORM}"
    )


def bug_report(bundle: Bundle, proof: str, has_script: bool, extras: Extras | None = None) -> str:
    bundle, extras = with_public_model(bundle), extras or Extras()
    finding, sign = bundle.finding, sign_for(bundle)
    is_specific = sign and sign.shows is not signs.answer_is_the_recorded_one
    expected = sign.shows.__doc__ if sign and is_specific else "A valid reply from a sound server."
    warning = security_warning(bundle, extras)
    sections: dict[str, list[str | None]] = {
        f"# [Bug]: {_title(bundle, extras)}": [
            warning and f"> **Security.** {warning}",
            finding.declared.meaning,
            _upstream(bundle),
        ],
        "## Environment": [*_environment(bundle, extras)],
        "## Server command": [*_server_command(bundle)],
        "## Steps": [*_steps(bundle), *_ways_to_run(bundle, has_script), proof],
        "## Expected": [expected],
        "## Actual": [*_actual(bundle, is_model_text=bool(sign and sign.is_about_answers))],
        "## The model's raw text": [*_raw_text(extras)],
        "## With the parser alone": [*_parser_alone(extras)],
        "## Root cause": [*_root_cause(bundle)],
    }
    kept = {title: [*filter(None, body)] for title, body in sections.items()}
    first = next(iter(kept))
    parts = [p for title, body in kept.items() if body or title == first for p in (title, *body)]
    return "\n\n".join(parts) + "\n"


def _title(bundle: Bundle, extras: Extras) -> str:
    finding, cause = bundle.finding, bundle.root_cause
    if known := known_defects().get(finding.known or ""):
        return known.title.rstrip(".")
    seen = f"{cause.type}: {cause.message}".rstrip(": ") if cause else finding.summary
    seen = code_span(shorten(without_paths(seen), _LONGEST_TITLE))
    if not finding.declared.is_declared:
        return seen
    what = finding.declared.title.rstrip(".")
    if is_death(finding) and not (bundle.faults or extras.dies_of_anything):
        count = len(bundle.flights)
        what = "One request kills the engine" if count == 1 else f"{count} requests kill the engine"
    return f"{what}: {seen}" if cause or finding.summary != finding.declared.title else what


def _upstream(bundle: Bundle) -> str | None:
    known = known_defects().get(bundle.finding.known or "")
    return f"It has been reported before: {known.upstream}" if known and known.upstream else None


def _environment(bundle: Bundle, extras: Extras) -> Iterator[str]:
    where = bundle.environment
    host = "Host" if where.server_command or where.launched else "Client's host"
    facts = {
        "vLLM": where.server_version or "not stated",
        "Model": bundle.profile.model,
        host: where.platform,
        "Found with": f"vllm-chaos {where.tester_version}",
    }
    yield "\n".join(f"- {name}: {code_span(value)}" for name, value in facts.items())
    if where.standin:
        yield (
            "The model runner was vllm-chaos's stand-in, with no weights and no GPU. The API "
            "server, scheduler, detokenizer and parsers were vLLM's own. A real model gives other "
            "answers to the same requests."
        )
    if where.emulator:
        yield (
            "vLLM's own model runner, sampler and Triton kernels ran on a CPU, under vllm-chaos's "
            "emulator. No GPU was used."
        )
    if bundle.prompts_omitted:
        yield "The prompts' text was replaced by filler of the same length."
    if extras.collected_env:
        yield _folded(
            "The output of <code>vllm collect-env</code>", without_paths(extras.collected_env)
        )
    else:
        yield "Add the output of `vllm collect-env` from the server's host here."


def _folded(summary: str, text: str) -> str:
    return f"<details>\n<summary>{summary}</summary>\n\n{code_block(text)}\n\n</details>"


def _server_command(bundle: Bundle) -> Iterator[str]:
    command = plain_command(bundle)
    yield code_block(shlex.join(command or ["vllm", "serve", bundle.profile.model]), "sh")
    if not command:
        yield "The server was already running, so its options are not known. Add them here."
    elif bundle.environment.emulator and names_a_made_up_model(command):
        yield "The emulator made small models with random weights. Put real ones in their place."
    elif bundle.environment.standin and "chat_template.jinja" in command:
        yield "The chat template is the stand-in's: ChatML that lists the tools as Hermes does."


def _steps(bundle: Bundle) -> Iterator[str]:
    # What triggers the defect may be the very length of a request, so a few get more room.
    room = max(_LONGEST_BODY, _LONGEST_SCRIPT // max(1, len(bundle.flights)))
    steps = []
    for request in bundle.flights:
        note = _WENT_WRONG * (request.is_offender and len(bundle.flights) > 1)
        steps.append((request.started, _sending(request, room) + note, request.is_offender))
    for firing in bundle.faults:
        name = firing.choice.name
        step = f"fire the fault {code_span(name)}. {FAULTS[name].summary}"
        steps.append((firing.at, step, firing is bundle.faults[-1]))
    steps.sort(key=lambda step: step[0])
    # The request that went wrong and the last fault are shown, however late they come.
    by_rank = sorted(
        (not is_vital, number, at, step) for number, (at, step, is_vital) in enumerate(steps, 1)
    )
    for number, at, step in sorted(row[1:] for row in by_rank[:_MAX_STEPS]):
        yield f"**{number}.** At {at:g} s, {step}"
    if len(steps) > _MAX_STEPS:
        yield f"The other {len(steps) - _MAX_STEPS:,} steps are in `bundle.json`."


def _sending(request: RecordedRequest, room: int) -> str:
    headers = "".join(f" with {code_span(f'{k}: {v}')}" for k, v in request.headers.items())
    if request.method == "GET":
        text = f"GET {code_span(with_query(request.path, body_of(request)))}{headers}."
    else:
        text = f"POST to {code_span(request.path)}{headers}:\n\n"
        text += code_block(shorten(request.body, room), "json")
    if request.previous_id:
        text += f"\n\nIn place of {code_span(request.previous_id)}, use the last reply's id."
    return f"{text}\n\n{_socket_fault_step(request.socket_fault)}" if request.socket_fault else text


def _socket_fault_step(socket_fault: SocketFaultSpec) -> str:
    when = (
        f"after token {socket_fault.token}"
        if socket_fault.token
        else f"after {socket_fault.delay or 0:.3g} s"
    )
    when = _PHASES.get(socket_fault.phase, when)
    if socket_fault.act in LEAVING_ACTS:
        return f"{_LEAVING.get(socket_fault.act, 'Shut down the sending side')} {when}."
    return f"Hold back for {socket_fault.seconds:g} s ({socket_fault.act}), {when}."


def _ways_to_run(bundle: Bundle, has_script: bool) -> Iterator[str]:
    request = bundle.flights[0] if len(bundle.flights) == 1 and not bundle.faults else None
    if request and not request.socket_fault and len(request.body) < _LONGEST_BODY:
        headers = {"Content-Type": "application/json", **request.headers}
        words = [word for pair in headers.items() for word in ("-H", ": ".join(pair))]
        yield "In one line:"
        curl = ["curl", "-N", DEFAULT_URL + request.path, *words, "-d", request.body]
        if request.method == "GET":
            curl = ["curl", "-N", DEFAULT_URL + with_query(request.path, body_of(request)), *words]
        yield code_block(shlex.join(curl), "sh")
    if has_script:
        sign = sign_for(bundle)
        log = " SERVER_LOG" if sign and sign.needs_log else ""
        yield f"`python repro.py {DEFAULT_URL}{log}` does this, and exits 1 when the defect shows."


def _actual(bundle: Bundle, is_model_text: bool) -> Iterator[str]:
    finding = bundle.finding
    # A death's first evidence is how we noticed it, and its second the traceback.
    evidence = finding.evidence[-1:] if bundle.is_lethal else finding.evidence[:1]
    is_repeated = any(text.startswith(finding.summary) for text in evidence)
    is_ours = finding.summary == finding.declared.title
    for text in evidence if evidence and (is_repeated or is_ours) else [finding.summary, *evidence]:
        yield code_block(text if is_model_text else without_paths(text))
    replies = (request.response for request in bundle.flights if request.response)
    # Of a stream, only the first event is at hand, which says nothing.
    if (reply := next(replies, "").strip()) and not reply.startswith(("data:", "event:")):
        yield _folded("The start of the reply", without_paths(shorten(reply, _LONGEST_BODY)))


def _raw_text(extras: Extras) -> Iterator[str]:
    if raw := extras.raw_text:
        yield "This is what the model wrote, before any parser saw it, in a reply with the defect:"
        yield code_block(shorten(raw.text, _LONGEST_SCRIPT))


def _parser_alone(extras: Extras) -> Iterator[str]:
    if not (script := extras.parser_script):
        return
    yield f"`{parser_script.NAME}` needs only vLLM and the tokenizer: no server, weights or GPU."
    if len(script.source) < _LONGEST_SCRIPT:
        yield code_block(script.source.rstrip(), "python")
    if script.output:
        yield "It was run, and it made the same of the text as the server did:"
        yield code_block(shorten(script.output, _LONGEST_BODY))
    else:
        yield "It has not been run, since the server was not launched. Check the parsers' names."


def _root_cause(bundle: Bundle) -> Iterator[str]:
    if cause := bundle.root_cause:
        place = f"\nat {cause.frame}" if cause.frame else ""
        yield code_block(without_paths(f"{cause.type}: {shorten(cause.message, 2000)}{place}"))
    elif bundle.is_lethal:
        yield "The server's log names none." if bundle.log else "The server's log was not read."
