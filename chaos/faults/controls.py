"""What one server lets an operator do, and what our operator faults have done to it so far."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio

from chaos.target.api import ServerApi
from chaos.target.guardian import Post

PAUSE, RESUME, IS_PAUSED = "/pause", "/resume", "/is_paused"
SLEEP, WAKE_UP, IS_SLEEPING = "/sleep", "/wake_up", "/is_sleeping"
ABORT = "/abort_requests"
RESETS = {name: f"/reset_{name}_cache" for name in ("prefix", "mm", "encoder")}
LOAD_ADAPTER, UNLOAD_ADAPTER = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"
_ACTIONS = (PAUSE, RESUME, SLEEP, WAKE_UP, ABORT, *RESETS.values(), LOAD_ADAPTER, UNLOAD_ADAPTER)


@dataclass(eq=False)
class Suspension:
    """One pause or sleep that may be in force."""

    action: Post
    undo: Post
    # The route that says whether it is in force.
    state: str
    # Takes its undoing back from the guardian.
    withdraw: Callable[[], None]
    is_answered: bool = False
    has_lasted: bool = False
    # No other has been in force beside it.
    is_alone: bool = True


async def _unknown() -> float | None:
    return None


@dataclass
class Controls:
    routes: set[str] = field(default_factory=set)
    # Why none of them may be used.
    obstacle: str | None = None
    # The path of each loaded adapter, by name.
    adapters: dict[str, str] = field(default_factory=dict)
    generated_tokens: Callable[[], Awaitable[float | None]] = _unknown
    suspensions: list[Suspension] = field(default_factory=list)
    # Held while the server is resumed, so that no pause begins meanwhile.
    resuming: anyio.Lock = field(default_factory=anyio.Lock)
    unloaded: set[str] = field(default_factory=set)

    async def find(self, api: ServerApi) -> None:
        """Sends only GET, to which a route that acts on POST answers 405."""
        for path in _ACTIONS:
            if (await api.operate(path)).status == 405:
                self.routes.add(path)
        if UNLOAD_ADAPTER in self.routes:
            self.adapters = await loaded_adapters(api) or {}


async def loaded_adapters(api: ServerApi) -> dict[str, str] | None:
    """None if the server does not say."""
    cards = (await api.operate("/v1/models")).json().get("data")
    if not isinstance(cards, list):
        return None
    adapters = (card for card in cards if isinstance(card, dict) and card.get("parent"))
    return {str(card.get("id")): str(card.get("root")) for card in adapters}
