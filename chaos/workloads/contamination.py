"""Another request's marker in an answer, which no model can make up."""

from chaos.protocol import Answer, Violation
from chaos.workloads.markers import markers_in

_CONTEXT = 80


def contamination(answer: Answer, sent: bytes) -> list[Violation]:
    """`answer` may be the part that arrived before a stream was dropped or cut."""
    own: set[str] | None = None
    for choice in answer.choices:
        for place, text in (
            ("text", choice.text),
            ("reasoning", choice.reasoning),
            ("tool-call", " ".join(f"{c.name} {c.arguments}" for c in choice.tool_calls)),
            ("logprobs", "".join(choice.tokens)),
        ):
            if not (found := markers_in(text)):
                continue
            own = markers_in(sent.decode(errors="replace")) if own is None else own
            if foreign := sorted(found - own):
                at = text.index(foreign[0])
                around = text[max(0, at - _CONTEXT) : at + _CONTEXT]
                evidence = f"The answer holds {foreign[0]}, another request's marker: {around!r}"
                return [Violation("contamination", f"marker-in-{place}", evidence)]
    return []
