"""The known defects, and the findings that count for each. Nothing in `chaos` reads this."""

from dataclasses import dataclass

from msgspec.structs import replace

from chaos.core.known_defects import Match, known_defects, needed_options_in
from chaos.evaluate.labels import is_match


@dataclass(frozen=True)
class Defect:
    soak: str
    title: str
    matches: tuple[Match, ...]
    # It shows only where the model is known to repeat itself, or to write no broken tool call.
    needs_knowledge: bool = False


def fits(matches, finding, options, workloads):
    """Where one signature has several causes, one piece of evidence is enough."""
    texts = [finding.summary, *finding.evidence]
    return any(
        is_match(match, replace(finding, evidence=[text]), needed_options_in(options), workloads)
        for match in matches
        for text in texts
    )


def _known(soak, name, title):
    """It counts where the tester's own list of defects describes it."""
    return Defect(soak, title, tuple(known_defects()[name].match))


def _shown(soak, title, signature, shows="", needs_knowledge=False):
    return Defect(soak, title, (Match([signature], [shows]),), needs_knowledge)


def _planted(fault, title, signature):
    return _shown(fault, f"**Planted:** {title}", signature)


def defects_of(soak):
    return [defect for defect in DEFECTS if defect.soak == soak.name]


_TOO_MANY = "engine_death:ValueError:add_request:too-many"
_NOT_TOP = "sampling:greedy-not-top:*"
DEFECTS = [
    _shown("runner", "Over 1,024 `allowed_token_ids` kill the engine", f"{_TOO_MANY}-allowed-*"),
    _shown("runner", "Over 1,024 `logit_bias` entries kill it", f"{_TOO_MANY}-logit-bias-*"),
    _known("runner", "stop-list-kills-engine", "128 stop tokens with `min_tokens` kill it"),
    _known("generate", "huge-budget-kills-engine", "A huge `max_tokens` for `/inference` kills it"),
    _known("runner", "plain-data-url", "501 for a picture that is not in base64"),
    _known("speculation", "padded-prompt-logprobs", "A one-token prompt's padding is scored"),
    _planted("foreign-block", "another request's block", "integrity:*"),
    _planted("zeroed-block", "a zeroed block", "integrity:*"),
    _planted("stale-prefix", "a prefix hit on a block that was given away", "integrity:*"),
    _planted("foreign-mask", "another request's `allowed_token_ids`", _NOT_TOP),
    _planted("wrong-acceptance", "a wrong draft token is accepted", _NOT_TOP),
    _known("hermes", "hermes-arguments-first", "Hermes: `arguments` before `name`"),
    _known("hermes", "hermes-held-back-end", "Hermes: text that ends in `<`"),
    _known("hermes", "repeated-prompt", "A token-id prompt is repeated"),
    _known("hermes", "lost-prompt-logprobs", "A streamed `echo` loses prompt logprobs"),
    _known("deepseek", "deepseek-lost-arguments", "DeepSeek: a streamed call loses its end"),
    _known("deepseek", "deepseek-r1-leaks-think", "DeepSeek: markers are streamed as reasoning"),
    _known("gpt-oss", "gpt-oss-ignores-none", "gpt-oss: a call though `tool_choice` is `none`"),
    _known("mistral", "mistral-refuses-input-text", "Mistral: `input_text` is refused"),
    _known("llama3", "llama3-swallows-json", "Llama 3: a streamed JSON answer is swallowed"),
    _known("llama3", "guidance-refuses-tools", "The guidance backend refuses tools"),
    _known("olmo3", "olmo3-lost-text", "Olmo 3: text is lost at the end of the reasoning"),
    _shown(
        "olmo3",
        "The parser context cuts streamed Responses",
        "exception:AssertionError:*",
        "streaming_events",
    ),
    _known("mcp", "mcp-cancel-scope", "A disconnect breaks an MCP session's cancel scope"),
    _known("boundary", "lone-surrogate", "500 for a lone surrogate"),
    _known("boundary", "huge-integer", "500 for an integer of over 64 bits"),
    _known("boundary", "mistyped-constraint", "500 for a mistyped `structured_outputs`"),
    _known("boundary", "impossible-constraint", "500 for a constraint that no text fits"),
    _known("boundary", "responses-late-validation", "An invalid streamed Response is cut"),
    _known("operator", "resume-runs-sleeping-model", "`/resume` runs a sleeping model"),
    _known("operator", "abort-reaches-one-api-server", "An abort reaches one API server"),
    _known("operator", "pause-cuts-response", "A paused engine cuts a streamed Response"),
    _known("operator", "sigterm-completes-response", "An aborted Response is `completed`"),
    _known("fleet", "frozen-prefill", "A decode server waits for a frozen prefill server"),
    _known("release", "exit-status-0", "Status 0 after an engine death"),
    _known("release", "orphaned-engine", "EngineCore outlives the API server"),
    _known("release", "failed-request-runs-on", "A cancelled request runs on"),
    _known("release", "health-ignores-engine", "`/health` says 200 while the engine is stuck"),
    _known("release", "clients-left-hanging", "A shutdown gives open requests no error"),
    _shown(
        "threads", "A second `asyncio.run` kills the engine", "engine_death:*", "EventLoopEnded"
    ),
    _shown("0.10.2-boundary", "A bad regex or grammar kills", "engine_death:bad-grammar*"),
    _shown(
        "0.10.2-twins",
        "A reused id gets another's token",
        "twins:reused-id-text-start-added*",
        needs_knowledge=True,
    ),
    _shown("0.10.2-hermes", "Hermes: `n` above 1", "tool-calls:index-skipped:*", r'"n": [2-9]'),
    _shown("0.10.2-hermes", "Hermes: logprobs", "logprobs:fewer-than-usage-with-tools:*"),
    _shown(
        "0.10.2-hermes",
        "Hermes: a number last",
        "tool-calls:arguments-[nb]*-under-auto:*",
        r"of 'add_numbers', '(?!.*name)",
    ),
    _shown(
        "0.10.2-hermes",
        "Hermes: no arguments",
        "tool-calls:arguments-empty-under-auto:*",
        "get_time",
    ),
    _shown(
        "0.5.4-default",
        "A streamed `echo` is cut",
        "requests:connection-cut:completions*",
        '"echo": true',
    ),
    _shown("0.5.4-default", "...with a CancelledError", "cancelled_error:*"),
    _shown("0.5.4-default", "A dropped stream runs on", "abort:not-aborted:stream"),
    _shown("0.4.2-threads", "KeyError on a request id", "engine_death:request-id-keyerror"),
]
