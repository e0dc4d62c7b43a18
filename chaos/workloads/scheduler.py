from collections.abc import Iterator
from functools import partial
from random import Random

from chaos.protocol import Answer, Violation
from chaos.protocol.kinds import SCORES_DIFFER
from chaos.workloads import lora, option_mix
from chaos.workloads.base import COMPLETIONS, Request, Session, Turn, Verify, Workload
from chaos.workloads.fields import Json
from chaos.workloads.rescoring import prompt_scores, scoring

RAW_LOGPROBS = "raw-logprobs"
# By where the first logprob differs.
DETAILS = ("exact-prompt", "exact-answer")
# In nats. Up to this noise, a single token that differs by the tolerance is no rounding.
_EXACT = 0.02
_MAX_SCORED = 3
# A grammar changes the logprobs, and a beam's are not those of one pass.
_UNSCORABLE = {"structured_outputs", "response_format", "use_beam_search", "echo"}


class Scheduler(Workload):
    name = "scheduler"
    summary = "Prompts of token ids that end at the edge of a cache block, with any mix of options."
    needs = ("token-ids",)
    adapts_to = (*option_mix.FEATURES, "rounding", RAW_LOGPROBS, lora.ADAPTERS)
    disruptive = True
    compiles_grammars = True
    surveys_inputs = True

    def session(self, rng: Random) -> Session:
        profile = self.profile
        block, room = profile.block_size or 16, profile.context_length // 2
        length = min(room, max(1, block * rng.randint(0, 4) + rng.randint(-1, 1)))
        prompt = option_mix.prompt_ids(rng, profile, length)
        request = option_mix.request(rng, profile, prompt, min(room, rng.choice((1, 2, 8, 24))))
        if answer := (yield request):
            yield from self.follow_up(request, answer)

    def check_for(self, request: Request, earlier: list[Turn]) -> Verify | None:
        """There is none. Without this, a replay would look for one by running a session."""
        return None

    def follow_up(self, request: Request, answer: Answer) -> Iterator[Request]:
        """Scores each answer again. Trained weights round such prompts too badly for that."""
        profile, body = self.profile, request.body
        calibration = profile.calibration
        is_exact = calibration and calibration.noise <= _EXACT and profile.random_weights
        if not (calibration and is_exact and RAW_LOGPROBS in profile.features):
            return
        if body.keys() & _UNSCORABLE or _is_a_scoring(body):
            return
        for choice in answer.choices[:_MAX_SCORED]:
            ids = (choice.prompt_ids + choice.token_ids)[: profile.context_length - 1]
            # By the position of their token.
            own = dict(enumerate(choice.prompt_logprobs, 1))
            if len(choice.logprobs) == len(choice.token_ids):
                own |= enumerate(choice.logprobs, len(choice.prompt_ids))
            if own and choice.prompt_ids:
                verify = partial(_differs, own, len(choice.prompt_ids), calibration.tolerance)
                adapter = {"model": body["model"]} if "model" in body else {}
                yield Request(COMPLETIONS, adapter | scoring(ids), verify=verify)


def _is_a_scoring(body: Json) -> bool:
    return body == body | scoring(body.get("prompt", "")) and "temperature" not in body


def _differs(
    own: dict[int, float], prompt_tokens: int, tolerance: float, scored: Answer
) -> Iterator[Violation]:
    scores = dict(enumerate(prompt_scores(scored), 1))
    if wrong := [at for at in own if at in scores and abs(own[at] - scores[at]) > tolerance]:
        lines = [
            f"{len(wrong)} of {len(own)} logprobs differ from a later scoring of the same tokens. "
            f"The tolerance is {tolerance:.2f} nats, and the prompt has {prompt_tokens} tokens.",
            *(f"Token {at} had {own[at]:.2f}, and scores {scores[at]:.2f}." for at in wrong[:5]),
        ]
        yield Violation(SCORES_DIFFER.name, DETAILS[wrong[0] >= prompt_tokens], "\n".join(lines))
