"""How an adapter and pictures show in an answer: in the logprobs of tokens that are forced."""

from random import Random

from chaos.mock.events import Events, Json
from chaos.mock.generation import Generation

_WIDEST_SHIFT = 4.0


def shifted(generation: Generation, events: Events) -> Events:
    """All of a position's logprobs fall alike, so they keep their order."""
    random = None
    for event in events:
        # Not sooner, since a defect may still change what the model is given.
        random = random or Random(
            f"{generation.adapter} {generation.pictures} {generation.prompts[0].text}"
        )
        for entry in event.get("choices", ()) if isinstance(event, dict) else ():
            _shift(entry.get("logprobs") or {}, random)
        yield event


def _shift(scores: Json, random: Random) -> None:
    for token in scores.get("content") or ():
        shift = _WIDEST_SHIFT * random.random()
        for one in (token, *token["top_logprobs"]):
            one["logprob"] -= shift
    for at, top in enumerate(scores.get("top_logprobs") or ()):
        if top is not None:
            shift = _WIDEST_SHIFT * random.random()
            scores["token_logprobs"][at] -= shift
            top.update({name: value - shift for name, value in top.items()})
