"""The record of which checks a response broke."""

from chaos.protocol.model import Violation

EVIDENCE_BYTES = 1024


def is_wrong_in_any_reply(violation: Violation) -> bool:
    """Whatever shape the request asked for."""
    return violation.check == "size-limit" or violation.detail in ("invalid-json", "invalid-utf8")


def clip(text: str, size: int) -> str:
    """At most `size` bytes of `text`, and no lone surrogates, which encoders refuse."""
    return text[:size].encode(errors="backslashreplace")[:size].decode(errors="ignore")


def quote(text: str | None, tail: int = 0) -> str:
    """A server's string, short enough to leave room for the rest of the evidence."""
    if text is None or len(text) <= 120:
        return repr(text)
    return repr(f"{text[: 120 - tail]}…{text[len(text) - tail :]}")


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
            sentence += "\nIn: " + self.event[:EVIDENCE_BYTES].decode(errors="backslashreplace")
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
