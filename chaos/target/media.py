"""Finds a server's adapters and the pictures that it takes, and how it answers each when idle."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from random import Random
from statistics import median

import anyio
from msgspec.structs import replace

from chaos.core.media import Fingerprint, Fingerprints, Media
from chaos.protocol import FeatureProbe
from chaos.target.api import Reply, ServerApi
from chaos.target.calibration import Ask
from chaos.target.refusals import says_unsupported
from chaos.util.text import shorten
from chaos.wire import Profile
from chaos.workloads import fingerprints, images, lora, pictures
from chaos.workloads.base import CHAT, Request
from chaos.workloads.fields import Json

# The features that are found here, with the probes that each rests on.
FEATURES = {
    lora.ADAPTERS: (),
    lora.SWAPPING: (),
    lora.DISTINCT_ADAPTERS: fingerprints.NEEDS,
    images.HEAVY_PICTURES: (images.IMAGES,),
    images.DISTINCT_PICTURES: (images.IMAGES, *fingerprints.NEEDS),
}
_OF_ADAPTERS = (lora.ADAPTERS, lora.SWAPPING, lora.DISTINCT_ADAPTERS)
MAX_PICTURES, MAX_FINGERPRINTED = 16, 64
# Of a picture for a server that must not be taken down.
_ORDINARY_PIXELS = 1024 * 768
# In nats. An idle server may show no rounding at all.
_LEAST_TOLERANCE, _MARGIN = 0.15, 4
_SUBJECTS_REPEATED, _QUESTIONS = 3, range(fingerprints.QUESTIONS)
_SLOTS = re.compile(rb'^vllm:lora_requests_info\{(?:.*,)?max_lora="(\d{1,6})"', re.MULTILINE)
_STATED_LIMIT = re.compile(r"at most (\d{1,6}) image", re.IGNORECASE)


@dataclass
class MediaSurvey:
    api: ServerApi
    ask: Ask
    profile: Profile
    # Why nothing that could take the server down may be sent.
    no_consent: str | None = None
    # Dummy weights may drown a picture, and the stand-in runs no weights at all.
    is_trained: bool = True
    media: Media = field(default_factory=Media)
    # For each feature that was tried, why the server lacks it, or None.
    results: dict[str, str | None] = field(default_factory=dict)

    async def run(self, wanted: set[str]) -> None:
        if wanted.intersection(_OF_ADAPTERS):
            await self._find_adapters(wanted)
        if images.IMAGES in self.profile.features:
            await self._find_pictures(wanted)

    async def _find_adapters(self, wanted: set[str]) -> None:
        models = base_and_adapters(await self.api.get("/v1/models"), self.api.model)
        if len(models) < 2 or self.profile.features.isdisjoint(("chat", "completions")):
            remedy = "Serve a generative model with --enable-lora and --lora-modules."
            self.results |= dict.fromkeys(_OF_ADAPTERS, remedy)
            return
        self.results |= dict.fromkeys((lora.ADAPTERS, lora.SWAPPING))
        stated = _SLOTS.search((await self.api.get("/metrics")).body)
        slots = int(stated[1]) if stated else 0
        self.media = replace(self.media, models=models)
        if slots >= len(models) - 1:
            remedy = "Every adapter has a slot of its own. Serve more of them than --max-loras."
            self.results[lora.SWAPPING] = remedy
        elif self.no_consent:
            # While we held every slot, the requests of others for their adapters would wait.
            adapters = sorted(models[1:], key=lambda name: name != self.api.model)
            models = [models[0], *adapters[: max(1, slots // 2)]]
            self.media = replace(self.media, models_under_load=models)
            only = shorten(", ".join(models), 200)
            self.results[lora.SWAPPING] = f"Only {only} get requests. {self.no_consent}"
        if lora.DISTINCT_ADAPTERS in wanted:
            asking = {
                model: [lora.fingerprint_request(self.profile, model, n) for n in _QUESTIONS]
                for model in models[: MAX_FINGERPRINTED + 1]
            }
            known = await self._fingerprints(lora.DISTINCT_ADAPTERS, asking, models)
            self.media = replace(self.media, of_models=known)

    async def _find_pictures(self, wanted: set[str]) -> None:
        _, without = await self._show([])
        _, with_one = await self._show([pictures.fixed_picture(0)])
        if 0 < with_one <= without:
            # As vLLM does for gpt-oss.
            self.results[images.IMAGES] = "It accepts a picture, but leaves it out of the prompt."
            return
        self.results[images.HEAVY_PICTURES] = self.no_consent
        tokens, most = await self._picture_tokens(), 1 if self.no_consent else await self._limit()
        self.media = replace(self.media, picture_tokens=tokens, max_pictures=most)
        if images.DISTINCT_PICTURES in wanted:
            asking = {
                f"picture {at + 1}": [
                    images.fingerprint_request(self.profile, at, n) for n in _QUESTIONS
                ]
                for at in range(images.FIXED_PICTURES)
            }
            known = await self._fingerprints(images.DISTINCT_PICTURES, asking, list(asking))
            self.media = replace(self.media, of_pictures=known)

    async def _show(self, urls: list[str]) -> tuple[Reply, int]:
        reply, answer = await self.ask(FeatureProbe("", CHAT, pictures.showing(urls, "Hi")))
        return reply, answer.usage.prompt_tokens if answer.usage else 0

    async def _picture_tokens(self) -> dict[str, int]:
        """Each size is measured, since models cut pictures up in ways of their own."""
        room, found = images.room_for_pictures(self.profile), {}
        for size in (*pictures.SIZES, pictures.NOISE):
            if self.no_consent and pictures.pixels_of(size) > _ORDINARY_PIXELS:
                continue
            reply, tokens = await self._show([pictures.picture(Random(size), size)])
            if says_unsupported(reply.refusal) or reply.status == 413 or tokens > room:
                continue
            # After any other error it stays in, and goes alone, so that the load shows the defect.
            found[size] = tokens or room
            if reply.failure or (reply.status or 0) >= 500:
                break  # Each further one could cost a restart.
        return found

    async def _limit(self) -> int:
        count, url = MAX_PICTURES, pictures.fixed_picture(0)
        while count > 1:
            refusal = (await self._show([url] * count))[0].refusal
            if not (refusal and says_unsupported(refusal)):
                break
            stated = _STATED_LIMIT.search(refusal.message)
            count = min(int(stated[1]), count - 1) if stated else count // 2
        return count

    async def _fingerprints(
        self, feature: str, asking: Mapping[str, list[Request]], subjects: list[str]
    ) -> Fingerprints:
        """Empty if they show nothing, as on the stand-in."""
        if missing := [need for need in fingerprints.NEEDS if need not in self.profile.features]:
            self.results[feature] = f"It needs {missing[0]}, so a mix-up would pass."
            return Fingerprints()
        known = await self._measure(asking)
        measured = {one.subject for one in known.by_request.values()}
        alike = fingerprints.alike(known)
        if self.is_trained:
            known = replace(known, without_effect=await self._without_effect(asking, alike))
        pairs = "; ".join(
            f"{one} and {other}" for one, other in alike if other not in known.without_effect
        )
        unknown = ", ".join(subject for subject in subjects if subject not in measured)
        reasons = [
            pairs and f"These answer too much alike to be told apart: {shorten(pairs, 300)}.",
            unknown and f"These were not measured: {shorten(unknown, 300)}.",
        ]
        said = " ".join(filter(None, reasons))
        self.results[feature] = f"{said} A mix-up of them would pass." if said else None
        do_some_differ = 2 * len(alike) < len(measured) * (len(measured) - 1)
        return known if do_some_differ or known.without_effect else Fingerprints()

    async def _without_effect(
        self, asking: Mapping[str, list[Request]], alike: list[tuple[str, str]]
    ) -> dict[str, str]:
        """Alone and uncached, a request always rounds alike. The weakest adapter changes that."""
        rng, first = Random(), next(iter(asking))

        async def alone(subject: str) -> list[float]:
            found = []
            for request in asking[subject]:
                body = request.body | fingerprints.uncached(rng)
                _, answer = await self.ask(FeatureProbe("", request.path, body))
                found += fingerprints.logprobs_of(answer)
            return found

        suspects = [other for one, other in alike if one == first]
        firsts = await alone(first) if suspects else []
        # Logprobs that are taken after the mask are all 0.
        if len(set(firsts)) <= fingerprints.TOKENS:
            return {}
        return {subject: first for subject in suspects if await alone(subject) == firsts}

    async def _measure(self, asking: Mapping[str, list[Request]]) -> Fingerprints:
        """No batch or cache entry is shared between subjects, so no mix-up can spoil this."""
        rng, found, noise = Random(), dict[str, Fingerprint](), list[float]()

        async def send(subject: str, number: int, salt: Json) -> None:
            request = asking[subject][number]
            _, answer = await self.ask(FeatureProbe("", request.path, request.body | salt))
            if not (logprobs := fingerprints.logprobs_of(answer)):
                return
            if first := found.get(key := fingerprints.digest(request.body)):
                noise.append(fingerprints.distance(first.logprobs, logprobs))
            else:
                found[key] = Fingerprint(subject, number, logprobs)

        for place, subject in enumerate(asking):
            salt = fingerprints.uncached(rng)
            async with anyio.create_task_group() as group:
                for number in _QUESTIONS:
                    group.start_soon(send, subject, number, salt)
            # Alone and from the cache, which rounds in another way than a batch without it.
            for number in _QUESTIONS if place < _SUBJECTS_REPEATED else ():
                await send(subject, number, salt)
        tolerance = max(_LEAST_TOLERANCE, _MARGIN * median(noise or [0]))
        return Fingerprints(found, tolerance)


def base_and_adapters(listing: Reply, model: str) -> list[str]:
    """`model` may be one of the adapters, or one of several names of the base model."""
    entries = listing.json().get("data")
    cards = {
        entry["id"]: entry
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict) and isinstance(entry.get("id"), str)
    }
    parents = {name: card.get("parent") for name, card in cards.items()}
    adapters = {name: base for name, base in parents.items() if isinstance(base, str) and base}
    base = adapters.get(model, model)
    root = cards.get(base, {}).get("root")
    names = {base, *(name for name, card in cards.items() if root and card.get("root") == root)}
    return [base, *(name for name, parent in adapters.items() if parent in names)]
