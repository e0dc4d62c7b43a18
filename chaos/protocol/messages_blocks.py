"""The content blocks of a message. In a stream, each starts, is filled by deltas, and stops."""

import json

from msgspec import Struct

from chaos.protocol.messages_wire import ContentBlock, Delta
from chaos.protocol.model import ToolCall
from chaos.protocol.reader import PIECE_BYTES, RECORD_BYTES
from chaos.protocol.violations import Flags, quote

# The kind of block that each kind of delta belongs to. A server's own tools take input too.
_FILLS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "thinking",
    "input_json_delta": "tool_use",
}


class _OpenBlock(Struct):
    block: ContentBlock
    pieces: list[str] = []
    is_open: bool = True


class Blocks:
    def __init__(self, flags: Flags) -> None:
        self._flags = flags
        self._drafts: list[_OpenBlock] = []

    def unstopped(self) -> list[str]:
        return [draft.block.type for draft in self._drafts if draft.is_open]

    def text(self, kind: str) -> str:
        drafts = (draft for draft in self._drafts if draft.block.type == kind)
        return "".join((d.block.text or d.block.thinking or "") + "".join(d.pieces) for d in drafts)

    def calls(self) -> list[ToolCall]:
        """A call with no deltas has the input that its block began with."""
        return [
            ToolCall(d.block.id or "", d.block.name or "", "".join(d.pieces) or _input(d.block))
            for d in self._drafts
            if d.block.type == "tool_use"
        ]

    def take_whole(self, blocks: list[ContentBlock]) -> None:
        self._drafts += [_OpenBlock(block, is_open=False) for block in blocks]
        for block in blocks:
            needed = {"text": block.text, "thinking": block.thinking, "tool_use": block.input}
            if needed.get(block.type, "") is None:
                sentence = f"A {quote(block.type)} block is without its content."
                self._flags.damage("chunk-shape", "content-missing", sentence)

    def start(self, index: int, block: ContentBlock) -> int:
        """Returns the bytes that it added to the answer, as does `fill`."""
        if index != len(self._drafts):
            self._flag("block-index", f"Block {index} starts where {len(self._drafts)} is due.")
            return 0
        self._drafts.append(_OpenBlock(block))
        return RECORD_BYTES

    def fill(self, index: int, delta: Delta) -> int:
        draft = self._open(index, "A delta")
        if draft is None:
            return 0
        kind = draft.block.type
        if not kind.endswith(_FILLS.get(delta.type or "", "")):
            self._flag("delta-in-wrong-block", f"A {quote(kind)} block gets {quote(delta.type)}.")
        elif piece := delta.text or delta.thinking or delta.partial_json:
            draft.pieces.append(piece)
            return PIECE_BYTES + len(piece)
        return 0

    def stop(self, index: int) -> None:
        if draft := self._open(index, "A stop"):
            draft.is_open = False

    def _open(self, index: int, what: str) -> _OpenBlock | None:
        if not 0 <= index < len(self._drafts):
            self._flag("block-not-started", f"{what} is for block {index}, which never started.")
        elif not self._drafts[index].is_open:
            self._flag("event-after-block-stop", f"{what} is for block {index}, which has stopped.")
        else:
            return self._drafts[index]
        return None

    def _flag(self, detail: str, sentence: str) -> None:
        self._flags.unless_damaged("messages-events", detail, sentence)


def _input(block: ContentBlock) -> str:
    return json.dumps(block.input or {}, ensure_ascii=False)
