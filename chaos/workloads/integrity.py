from collections.abc import Iterator
from functools import partial
from random import Random

from chaos.protocol import Answer, Choice, Violation
from chaos.protocol.kinds import SCORES_DIFFER
from chaos.workloads import fields, rescoring
from chaos.workloads.base import COMPLETIONS, Request, Session, Turn, Verify, Workload
from chaos.workloads.rescoring import difference, scorable, scores_of, scoring

# The mean of a prefix's number. The low ones stay cached, and the rest are evicted and come back.
_PREFIXES = 4


class Integrity(Workload):
    name = "integrity"
    summary = "Answers that are scored again without the KV cache, to catch silent corruption."
    needs = ("rescoring",)
    adapts_to = ("allowed_token_ids",)
    disruptive = True

    def session(self, rng: Random) -> Session:
        profile = self.profile
        number = int(rng.expovariate(1 / _PREFIXES))
        shared = Random(f"{self.place.seed}/{number}") if rng.random() < 0.5 else None
        body = rescoring.answering(profile, rescoring.prompt(rng, profile, shared))
        body |= fields.delivery(rng)
        if "allowed_token_ids" in profile.features and rng.random() < 0.1:
            # A mask that could reach the others, whose tokens would then not be their likeliest.
            allowed = sorted(set(fields.token_ids(rng, profile, 40)))
            yield Request(COMPLETIONS, body | {"allowed_token_ids": allowed, "max_tokens": 8})
            return
        if not (said := scorable((yield Request(COMPLETIONS, body)))):
            return
        again = scoring(said.prompt_ids + said.token_ids)
        first = scores_of(said, (yield Request(COMPLETIONS, again)))
        if first and difference(said.logprobs, first) > self._tolerance:
            verify = partial(self._confirm, body["prompt"], said, first)
            yield Request(COMPLETIONS, again, verify=verify)

    def check_for(self, request: Request, earlier: list[Turn]) -> Verify | None:
        if len(earlier) != 2 or not (said := scorable(earlier[0].answer)):
            return None
        # A replay may get another answer than the one that the recorded requests score.
        bodies = request.body, earlier[1].request.body
        if any(body["prompt"] != said.prompt_ids + said.token_ids for body in bodies):
            return None
        first = scores_of(said, earlier[1].answer)
        return partial(self._confirm, earlier[0].request.body["prompt"], said, first)

    def did_its_job(self, answer: Answer) -> bool:
        return any(choice.prompt_logprobs for choice in answer.choices)

    @property
    def _tolerance(self) -> float:
        calibration = self.profile.calibration
        return calibration.tolerance if calibration else float("inf")

    def _confirm(
        self, prompt: object, said: Choice, first: list[float], answer: Answer
    ) -> Iterator[Violation]:
        second = scores_of(said, answer)
        if not (first and second) or difference(said.logprobs, first, second) <= self._tolerance:
            return
        gaps = [abs(own - score) for own, score in zip(said.logprobs, second, strict=True)]
        over = [at for at, gap in enumerate(gaps) if gap > self._tolerance]
        lines = [
            f"{len(over)} of an answer's {len(gaps)} logprobs differ from two later scorings, by "
            f"up to {max(gaps):.2f} nats. The tolerance is {self._tolerance:.2f}.",
            *(
                f"Token {at + 1} (id {said.token_ids[at]}) had {said.logprobs[at]:.2f}, "
                f"and scores {first[at]:.2f} and {second[at]:.2f}."
                for at in over[:5]
            ),
            f"The prompt has {len(said.prompt_ids)} tokens.",
        ]
        detail = "fresh-prompt" if str(prompt).startswith(rescoring.FRESH) else "shared-prefix"
        yield Violation(SCORES_DIFFER.name, detail, "\n".join(lines))
