"""What the tester finds out about a server's adapters and pictures before the load starts."""

from msgspec import Struct


class Fingerprint(Struct, frozen=True):
    """The logprobs of the tokens that one fixed request forces."""

    # The model or the picture.
    subject: str
    question: int
    logprobs: list[float]


class Fingerprints(Struct, frozen=True):
    # By a digest of the request.
    by_request: dict[str, Fingerprint] = {}
    # In nats: how far the same request's logprobs may differ on this server.
    tolerance: float = 0.0
    # Each subject that got the very logprobs of another, with that other.
    without_effect: dict[str, str] = {}


class Media(Struct, frozen=True, omit_defaults=True):
    # The base model, then its adapters. Empty if it has none.
    models: list[str] = []
    # Those of them that `lora` sends to, unless that is all.
    models_under_load: list[str] = []
    of_models: Fingerprints = Fingerprints()
    # The most pictures that a request holds, and the tokens of a prompt with one of each size.
    max_pictures: int = 0
    picture_tokens: dict[str, int] = {}
    of_pictures: Fingerprints = Fingerprints()
