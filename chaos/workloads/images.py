from collections.abc import Mapping
from random import Random
from typing import Any

from chaos.protocol.kinds import PICTURE_DIFFERS
from chaos.wire import Profile, SocketPlan
from chaos.workloads import fields, fingerprints, pictures, prompts
from chaos.workloads.base import CHAT, Request, Session, Turn, Verify, Workload
from chaos.workloads.fields import Json
from chaos.workloads.markers import new_marker

IMAGES, DISTINCT_PICTURES = "images", "distinct-pictures"
# Large, several, at once and abandoned ones. They are there to find what kills an engine.
HEAVY_PICTURES = "heavy-pictures"
FIXED_PICTURES = 4
# Of one request's pictures. nginx refuses a body of 1 MiB unless it is told otherwise.
MAX_BYTES, _MAX_TOKENS = 900_000, 16_384
# Past this a request gets only small ones, since the load reads no socket while it draws.
_MAX_PIXELS = 2_000_000
_TEXT_TOKENS, _ANSWER_TOKENS = 64, 96
# The low numbers stay cached. The high ones are evicted before they come back.
_KNOWN_PICTURES = 100_000
_TASKS = ("Describe what you see.", "Which colours are there?", "Write a caption.")


class Images(Workload):
    name = "images"
    summary = "Chats about generated pictures of many sizes: new, repeated, several and abandoned."
    needs = ("chat", IMAGES)
    uses = (DISTINCT_PICTURES, HEAVY_PICTURES)
    adapts_to = ("n",)
    is_optional = sends_pictures = True

    def __init__(self, profile: Profile, options: Mapping[str, Any]) -> None:
        super().__init__(profile, options)
        self._tokens = profile.media.picture_tokens or {pictures.SIZES[0]: 0}
        self._weights = [pictures.pixels_of(size) ** -0.4 for size in self._tokens]

    def session(self, rng: Random) -> Session:
        kind = rng.uniform(0 if HEAVY_PICTURES in self.profile.features else 0.15, 1)
        if kind < 0.05:
            yield Request(CHAT, self._body(rng, new=1), copies=3)
        elif kind < 0.15:
            # A cache may note a picture that never reaches the engine, and then fail to find it.
            body = self._body(rng, new=1) | prompts.streamed()
            drop = SocketPlan(
                "images-abort", rng.choice(("rst", "fin")), ("upload", "submit", "queued")
            )
            yield Request(CHAT, body, drop=drop)
            yield Request(CHAT, body)
        elif kind < 0.35 and self.profile.media.of_pictures.by_request:
            numbers = rng.randrange(FIXED_PICTURES), rng.randrange(fingerprints.QUESTIONS)
            asked = fingerprint_request(self.profile, *numbers)
            body = asked.body | (fingerprints.uncached(rng) if rng.random() < 0.5 else {})
            yield Request(CHAT, body, verify=self.check_for(asked, []))
        else:
            yield Request(CHAT, self._body(rng, new=0.5))

    def check_for(self, request: Request, earlier: list[Turn]) -> Verify | None:
        known = self.profile.media.of_pictures
        return fingerprints.check_for(known, request.body, PICTURE_DIFFERS, "picture")

    def _body(self, rng: Random, new: float) -> Json:
        profile, text = self.profile, f"Reference {new_marker(rng)}. {rng.choice(_TASKS)}"
        body = pictures.showing(self._pictures(rng, new), text, text_first=rng.random() < 0.3)
        room = max(_ANSWER_TOKENS, (profile.context_length - _MAX_TOKENS) // 2)
        body["max_tokens"] = min(prompts.answer_length(rng, profile), room)
        body |= fields.delivery(rng) | fields.randomness(rng, profile, several=0.1)
        return body | fields.logprobs(rng, profile, CHAT, share=0.3)

    def _pictures(self, rng: Random, new: float) -> list[str]:
        """`new` is the share of them that no request has had."""
        most, urls = max(1, self.profile.media.max_pictures), list[str]()
        tokens, pixels, length, seed = room_for_pictures(self.profile), _MAX_PIXELS, MAX_BYTES, ""
        for _ in range(rng.choice((1, 1, 1, min(2, most), rng.randint(1, most), most))):
            # Now and then the same one twice.
            if not seed or rng.random() > 0.1:
                known = f"{self.place.seed}/picture/{int(_KNOWN_PICTURES ** rng.random())}"
                seed = str(rng.random()) if rng.random() < new else known
            own = Random(seed)
            (size,) = own.choices(list(self._tokens), self._weights)
            if urls and (self._tokens[size] > tokens or pictures.pixels_of(size) > pixels):
                size = min(self._tokens, key=self._tokens.__getitem__)
            url = pictures.picture(own, size)
            if not urls or (self._tokens[size] <= tokens and len(url) <= length):
                tokens, length = tokens - self._tokens[size], length - len(url)
                pixels -= pictures.pixels_of(size)
                urls.append(url)
        return urls


def room_for_pictures(profile: Profile) -> int:
    return min(_MAX_TOKENS, profile.context_length - _TEXT_TOKENS - _ANSWER_TOKENS)


def fingerprint_request(profile: Profile, picture: int, number: int) -> Request:
    """The text is short, since the picture's tokens fill the first blocks of the cache."""
    body = pictures.showing([pictures.fixed_picture(picture)], _TASKS[number % len(_TASKS)])
    forced = fingerprints.forcing(profile, CHAT, number)
    return Request(CHAT, {"model": profile.model} | body | forced)
