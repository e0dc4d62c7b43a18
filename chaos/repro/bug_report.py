"""The Markdown bug report. Text from users, models and servers stays inside code."""

import shlex
from collections.abc import Iterator

from chaos.core.options import DEFAULT_URL
from chaos.core.recorded_request import LEAVING_ACTS, RecordedRequest, SocketFaultSpec
from chaos.faults import FAULTS
from chaos.protocol.request import with_query
from chaos.report.markdown import code_block, code_span
from chaos.repro.case import body_of
from chaos.repro.script import sign_for
from chaos.repro.standalone import signs
from chaos.store.bundle import Bundle
from chaos.util.text import shorten

_MAX_STEPS, _LONGEST_BODY = 10, 4000
_LEAVING = {"fin": "Close the connection", "rst": "Reset the connection (RST)"}
_PHASES = {
    "upload": "halfway through the upload",
    "submit": "as soon as the request is sent",
    "tool-call": "inside a tool call",
}


def bug_report(bundle: Bundle, proof: str, has_script: bool) -> str:
    finding, sign = bundle.finding, sign_for(bundle)
    is_specific = sign and sign.shows is not signs.answer_is_the_recorded_one
    expected = (
        sign.shows.__doc__ if sign and is_specific else f"No {code_span(finding.check)} finding."
    )
    sections = {
        f"# {code_span(finding.signature)}": [],
        "## Environment": [*_environment(bundle)],
        "## Server command": [_server_command(bundle)],
        "## Steps": [*_steps(bundle), *_ways_to_run(bundle, has_script), proof],
        "## Expected": [expected or ""],
        "## Actual": [code_block(finding.summary), *_evidence(bundle)],
        "## Root cause": [*_root_cause(bundle)],
    }
    parts = [part for title, body in sections.items() for part in (title, *body)]
    return "\n\n".join(parts) + "\n"


def _environment(bundle: Bundle) -> Iterator[str]:
    where = bundle.environment
    facts = {
        "vLLM": where.server_version or "not stated",
        "Model": bundle.profile.model,
        "Tester's host": f"{where.platform}, Python {where.python}",
        "Found with": f"vllm-chaos {where.tester_version}",
    }
    yield "\n".join(f"- {name}: {code_span(value)}" for name, value in facts.items())
    if where.standin:
        yield (
            "The model runner was vllm-chaos's stand-in, with no weights and no GPU. The API "
            "server, scheduler, detokenizer and parsers were vLLM's own."
        )
    if where.emulator:
        yield (
            "vLLM's own model runner, sampler and Triton kernels ran on a CPU, under vllm-chaos's "
            "emulator. No GPU was used."
        )
    if bundle.prompts_omitted:
        yield "The prompts' text was replaced by filler of the same length."


def _server_command(bundle: Bundle) -> str:
    where = bundle.environment
    words = where.server_command
    if where.standin or where.emulator:
        release = ["--vllm-python", where.vllm_python] if where.vllm_python else []
        words = ["vllm-chaos", "emulator" if where.emulator else "standin", *words[2:], *release]
    if not words:
        return "Not recorded, since the server was already running. Add it here."
    return code_block(shlex.join(word.replace("{port}", "8000") for word in words), "sh")


def _steps(bundle: Bundle) -> Iterator[str]:
    steps = [(request.started, _sending(request)) for request in bundle.flights]
    for firing in bundle.faults:
        name = firing.choice.name
        steps.append((firing.at, f"fire the fault {code_span(name)}. {FAULTS[name].summary}"))
    steps.sort(key=lambda step: step[0])
    for number, (at, step) in enumerate(steps[:_MAX_STEPS], 1):
        yield f"**{number}.** At {at:g} s, {step}"
    if len(steps) > _MAX_STEPS:
        yield f"The other {len(steps) - _MAX_STEPS:,} steps are in `bundle.json`."


def _sending(request: RecordedRequest) -> str:
    headers = "".join(f" with {code_span(f'{k}: {v}')}" for k, v in request.headers.items())
    if request.method == "GET":
        text = f"GET {code_span(with_query(request.path, body_of(request)))}{headers}."
    else:
        text = f"POST to {code_span(request.path)}{headers}:\n\n"
        text += code_block(shorten(request.body, _LONGEST_BODY), "json")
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


def _evidence(bundle: Bundle) -> Iterator[str]:
    # A death's first evidence is how we noticed it, and its second the traceback.
    for text in bundle.finding.evidence[-1:] if bundle.is_lethal else bundle.finding.evidence[:1]:
        if text != bundle.finding.summary:
            yield code_block(text)


def _root_cause(bundle: Bundle) -> Iterator[str]:
    cause = bundle.root_cause
    if cause is None:
        yield "The server's log names none." if bundle.log else "The server's log was not read."
        return
    place = f"\nat {cause.frame}" if cause.frame else ""
    yield code_block(f"{cause.type}: {shorten(cause.message, 2000)}{place}")
