"""The output items of a streamed response: each is added, filled by deltas, then closed."""

from msgspec import Struct

from chaos.protocol.reader import PIECE_BYTES, RECORD_BYTES
from chaos.protocol.responses_wire import Content, Item, ResponsesEvent
from chaos.protocol.violations import Flags, quote

# The family of deltas that makes up each kind of item.
BODY_DELTAS = {
    "message": "response.output_text",
    "reasoning": "response.reasoning_text",
    "function_call": "response.function_call_arguments",
}
_PARTS = ("response.content_part", "response.reasoning_summary_part")

_Place = tuple[str, int]  # a family of events, and the part of the item that they are about


class _OpenItem(Struct):
    item: Item
    output_index: int | None
    closed: bool = False
    deltas: dict[_Place, list[str]] = {}
    ended: set[_Place] = set()
    open_parts: set[_Place] = set()

    def body(self) -> str | None:
        family = BODY_DELTAS.get(self.item.type)
        pieces = [p for place, some in self.deltas.items() if place[0] == family for p in some]
        return "".join(pieces) if pieces else None


class ItemTracker:
    def __init__(self, flags: Flags) -> None:
        self._flags = flags
        self._drafts: dict[str | int | None, _OpenItem] = {}
        self._last_index = -1

    def items(self) -> list[Item]:
        """Every item, with what has arrived of the open ones."""
        return [d.item if d.closed else _so_far(d) for d in self._drafts.values()]

    def unclosed(self) -> list[Item]:
        return [draft.item for draft in self._drafts.values() if not draft.closed]

    def take(self, event: ResponsesEvent, event_bytes: int) -> int:
        """Follow an event about an item. Returns the bytes that it added to the answer."""
        family, _, step = event.type.rpartition(".")
        item = event.item
        key = (item.id or item.call_id if item else event.item_id) or event.output_index
        if family == "response.output_item" and item is None:
            self._flags.damage("chunk-shape", "content-missing", "An item event has no item.")
            return 0
        if item is not None and step == "added":
            self._add(key, item, event.output_index)
            return RECORD_BYTES + event_bytes
        draft = self._drafts.get(key)
        if draft is None:
            self._flag("item-not-added", f"{quote(event.type)} is about an item never added.")
            return 0
        if draft.closed:
            self._flag("event-after-item-done", f"{quote(event.type)} is about a closed item.")
            return 0
        at, added_at = event.output_index, draft.output_index
        if at != added_at and at is not None and added_at is not None:
            self._flag("output-index-changed", f"An item added at {added_at} is now at {at}.")
        place = (family, event.content_index or event.summary_index or 0)
        if step == "delta" and isinstance(event.delta, str):
            return self._take_delta(draft, place, event.delta)
        if item is not None and step == "done":
            self._close(draft, item)
            return event_bytes
        if family in _PARTS and step == "added":
            draft.open_parts.add(place)
        elif family in _PARTS:
            draft.open_parts.discard(place)
        elif step == "done":
            self._end_deltas(draft, place, event)
        return PIECE_BYTES + len(family)

    def _add(self, key: str | int | None, item: Item, index: int | None) -> None:
        if key in self._drafts:
            self._flag("item-added-twice", f"Item {quote(str(key))} is added twice.")
            return
        if index is not None:
            # A built-in tool's call and its action share an index.
            if index <= self._last_index and item.type in BODY_DELTAS:
                self._flag("output-index-reused", f"Item {index} follows {self._last_index}.")
            self._last_index = index
        self._drafts[key] = _OpenItem(item, index)

    def _take_delta(self, draft: _OpenItem, place: _Place, delta: str) -> int:
        if place in draft.ended:
            self._flag("delta-after-done", "A delta follows the event that sums the deltas up.")
        is_text = place[0] == BODY_DELTAS["message"]
        if is_text and draft.open_parts and (_PARTS[0], place[1]) not in draft.open_parts:
            self._flag("delta-outside-part", f"A delta is for part {place[1]}, which is not open.")
        if not delta:
            return 0
        size = PIECE_BYTES + len(delta)
        if place not in draft.deltas:
            draft.deltas[place] = []
            size += RECORD_BYTES + len(place[0])
        draft.deltas[place].append(delta)
        return size

    def _end_deltas(self, draft: _OpenItem, place: _Place, event: ResponsesEvent) -> None:
        draft.ended.add(place)
        fields = (event.text, event.arguments, event.code, event.input, event.refusal)
        whole = next((field for field in fields if isinstance(field, str)), None)
        pieces = draft.deltas.get(place, [])
        # Text always comes as deltas; anything else may come whole.
        if whole is not None and (pieces or place[0] == BODY_DELTAS["message"]):
            self._compare(draft.item, "".join(pieces), whole)

    def _close(self, draft: _OpenItem, item: Item) -> None:
        if draft.open_parts:
            self._flag("part-not-closed", "An item is closed while one of its parts is open.")
        added = draft.item
        if item.type != added.type or (added.call_id and item.call_id != added.call_id):
            was, now = (f"{quote(i.type)} {quote(i.call_id)}" for i in (added, item))
            self._flag("item-changed", f"An item is added as {was} and closed as {now}.")
        elif (streamed := draft.body()) is not None:
            self._compare(item, streamed, item.body())
        draft.item, draft.closed = item, True
        draft.deltas.clear()

    def _compare(self, item: Item, streamed: str, whole: str) -> None:
        if streamed != whole:
            kinds = {"message": "text", "reasoning": "reasoning", "function_call": "arguments"}
            self._flag(
                f"{kinds.get(item.type, 'tool-input')}-deltas-differ",
                f"The deltas add up to {len(streamed)} characters, {quote(streamed)}, "
                f"but the whole is {len(whole)}, {quote(whole)}.",
            )

    def _flag(self, detail: str, sentence: str) -> None:
        self._flags.unless_damaged("responses-events", detail, sentence)


def _so_far(draft: _OpenItem) -> Item:
    item, body = draft.item, draft.body() or ""
    if item.type == "function_call":
        return Item(item.type, item.id, item.call_id, item.name, arguments=body)
    return Item(item.type, item.id, content=[Content(body)])
