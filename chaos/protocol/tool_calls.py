"""Assembly of one chat choice's tool calls from their pieces."""

from msgspec import Struct

from chaos.protocol.model import ToolCall
from chaos.protocol.reader import PIECE_BYTES, RECORD_BYTES
from chaos.protocol.violations import Flags, quote
from chaos.protocol.wire import Call


class _Draft(Struct):
    id: str = ""
    name: str = ""
    arguments: list[str] = []


class CallAssembler:
    __slots__ = ("_drafts", "_flags")

    def __init__(self, flags: Flags) -> None:
        self._flags = flags
        self._drafts: dict[int, _Draft] = {}

    def __bool__(self) -> bool:
        return bool(self._drafts)

    def calls(self) -> list[ToolCall]:
        return [ToolCall(d.id, d.name, "".join(d.arguments)) for d in self._drafts.values()]

    def take(self, piece: Call, streamed: bool) -> int:
        """Add a piece, or a whole call. Returns the bytes that it added to the answer."""
        index = piece.index if streamed else len(self._drafts)
        if index is None:
            self._flags.unless_damaged("tool-calls", "index-missing", "A call has no index.")
            return 0
        size = 0
        draft = self._drafts.get(index)
        if draft is None:
            if index != len(self._drafts):
                sentence = f"Call {index} begins where call {len(self._drafts)} is due."
                self._flags.unless_damaged("tool-calls", "index-skipped", sentence)
            draft = self._drafts[index] = _Draft()
            size += RECORD_BYTES
        name = piece.function and piece.function.name
        if piece.id and draft.id:
            detail = "id-repeated" if piece.id == draft.id else "index-reused"
            sentence = f"Call {index} has the id {quote(draft.id)} and gets {quote(piece.id)}."
            self._flags.damage("tool-calls", detail, sentence)
        elif name and draft.name:
            sentence = f"Call {index} has the name {quote(draft.name)} and gets {quote(name)}."
            self._flags.damage("tool-calls", "name-repeated", sentence)
        else:
            draft.id = draft.id or piece.id or ""
            draft.name = draft.name or name or ""
            size += len(piece.id or "") + len(name or "")
        if piece.function and piece.function.arguments:
            draft.arguments.append(piece.function.arguments)
            size += PIECE_BYTES + len(piece.function.arguments)
        return size
