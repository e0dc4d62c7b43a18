from random import Random

from chaos.protocol.kinds import ADAPTER_DIFFERS
from chaos.wire import Profile
from chaos.workloads import fields, fingerprints, prompts
from chaos.workloads.base import CHAT, COMPLETIONS, Request, Session, Turn, Verify, Workload

ADAPTERS, DISTINCT_ADAPTERS, SWAPPING = "adapters", "distinct-adapters", "adapter-swapping"
_BASE_SHARE, _FINGERPRINT_SHARE = 0.2, 0.5


class Lora(Workload):
    name = "lora"
    summary = "The base model and its LoRA adapters at once. Each must give its own answers."
    needs = (ADAPTERS,)
    uses = (DISTINCT_ADAPTERS, SWAPPING)
    is_optional = True

    def session(self, rng: Random) -> Session:
        profile = self.profile
        base, *adapters = profile.media.models_under_load or profile.media.models
        model = base if rng.random() < _BASE_SHARE else rng.choice(adapters)
        if profile.media.of_models.by_request and rng.random() < _FINGERPRINT_SHARE:
            # All models get the same prompts, so a cache that ignores the adapter shows too.
            asked = fingerprint_request(profile, model, rng.randrange(fingerprints.QUESTIONS))
            body = asked.body | (fingerprints.uncached(rng) if rng.random() < 0.5 else {})
            if asked.path == COMPLETIONS:
                body |= fields.delivery(rng, 0.5)
            yield Request(asked.path, body, verify=self.check_for(asked, []))
            return
        # These hold their slots for longer, and join and leave the batch around the others.
        path = fields.text_api(rng, profile)
        body = fields.asking(path, prompts.prompt(rng, profile)) | fields.delivery(rng)
        body |= {"model": model, "max_tokens": prompts.answer_length(rng, profile)}
        body |= fields.randomness(rng, profile, several=0.1)
        yield Request(path, body | fields.logprobs(rng, profile, path, share=0.5))

    def check_for(self, request: Request, earlier: list[Turn]) -> Verify | None:
        known = self.profile.media.of_models
        return fingerprints.check_for(known, request.body, ADAPTER_DIFFERS, "adapter")


def fingerprint_request(profile: Profile, model: str, number: int) -> Request:
    """A chat template may hold the date, which changes during a long run."""
    path = COMPLETIONS if "completions" in profile.features else CHAT
    body = fields.asking(path, fingerprints.question(profile, number))
    return Request(path, {"model": model} | body | fingerprints.forcing(profile, path, number))
