"""The checks, and the record of which ones a response broke."""

from chaos.protocol.model import Violation

CHECKS = {
    "sse-framing": "A stream consists of whole server-sent events",
    "chunk-shape": "Each event or body is UTF-8 JSON with the fields and types of its API",
    "stream-id": "All events of a response carry the same id",
    "choice-index": "Every requested choice appears, and no other",
    "finish-reason": "Each choice ends exactly once, for a known reason",
    "done-marker": "A stream ends with one [DONE]",
    "logprobs": "Logprobs are present, finite, not above 0, in order and as many as usage says",
    "usage": "Usage is present when due, adds up and respects the token limit",
    "tool-calls": "Tool calls assemble, follow tool_choice and fit a strict schema",
    "responses-events": "Responses events come in order, add up and end once",
    "text-leak": "The response's own tokens account for its text",
    "contamination": "No answer holds another request's marker",
    "twins": "A request gets the same answer streamed or not, and again after an abort",
    "structured": "An answer that ended by itself fits its schema, regex, choice or grammar",
    "sampling": "Stop strings, min_tokens and echo have their effect",
    "size-limit": "Events, bodies, streams and JSON nesting stay within limits",
}

EVIDENCE_BYTES = 1024


def is_wrong_in_any_reply(violation: Violation) -> bool:
    """Whatever shape the request asked for."""
    return violation.check == "size-limit" or violation.detail in ("invalid-json", "invalid-utf8")


def clip(text: str, size: int) -> str:
    """At most `size` bytes of `text`, and no lone surrogates, which encoders refuse."""
    return text[:size].encode(errors="backslashreplace")[:size].decode(errors="ignore")


def quote(text: str | None) -> str:
    """A server's string, short enough to leave room for the rest of the evidence."""
    return repr(text if text is None or len(text) <= 120 else text[:120] + "…")


class Flags:
    """Collects a response's violations, one per kind."""

    __slots__ = ("damaged", "event", "violations")

    def __init__(self) -> None:
        self.violations: list[Violation] = []
        self.event = b""  # the bytes being read, quoted in evidence
        self.damaged = False

    def add(self, check: str, detail: str, sentence: str) -> None:
        if any(seen.check == check and seen.detail == detail for seen in self.violations):
            return
        if self.event:
            sentence += " In: " + self.event[:EVIDENCE_BYTES].decode(errors="backslashreplace")
        self.violations.append(Violation(check, detail, clip(sentence, EVIDENCE_BYTES)))

    def damage(self, check: str, detail: str, sentence: str) -> None:
        """Add a violation after which totals mean nothing, as content is lost or misplaced."""
        self.add(check, detail, sentence)
        self.damaged = True

    def unless_damaged(self, check: str, detail: str, sentence: str) -> None:
        """Add a violation that earlier damage would explain, and that is damage itself."""
        if not self.damaged:
            self.damage(check, detail, sentence)

    def has(self, check: str) -> bool:
        return any(seen.check == check for seen in self.violations)
