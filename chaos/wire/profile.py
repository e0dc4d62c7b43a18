"""What the load needs to know: where the server is, what it supports, and the socket faults."""

from msgspec import Struct, field

from chaos.core.calibration import Calibration
from chaos.core.media import Media
from chaos.core.recorded_request import Act, Phase
from chaos.core.request_fields import RequestField
from chaos.protocol import Traits


class SocketPlan(Struct, frozen=True):
    """A per-request socket fault, as plain data for the load to carry out."""

    fault: str
    act: Act
    phases: tuple[Phase, ...]
    share: float = 1.0
    seconds: float = 0.0


class Endpoint(Struct, frozen=True):
    url: str
    headers: dict[str, str] = {}
    ca_file: str | None = None
    insecure: bool = False
    # vLLM itself, for watching, when `url` is a gateway.
    direct_url: str | None = None


class Profile(Struct, frozen=True):
    """What the server was found to support."""

    model: str
    context_length: int = 2048
    max_logprobs: int = 5
    features: frozenset[str] = frozenset()
    deterministic: bool = False
    traits: Traits = field(default_factory=Traits)
    # The token ids below this are known to exist.
    token_ids: int = 4000
    # These are found only for a workload that surveys inputs, and are empty or 0 where unknown.
    request_fields: dict[str, list[RequestField]] = {}
    vocabulary: int = 0
    block_size: int = 0
    # What the chat template adds to one message.
    template_tokens: int = 0
    # With the feature `rescoring`.
    calibration: Calibration | None = None
    media: Media = field(default_factory=Media)
    random_weights: bool = False
    # One process is known to answer every request, so what it has stored must be found.
    has_one_store: bool = False
