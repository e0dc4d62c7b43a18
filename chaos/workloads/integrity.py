from functools import partial
from random import Random

from chaos.core.calibration import FIXED_TOKENS, difference
from chaos.protocol import Answer
from chaos.workloads import fields, recall, rescoring
from chaos.workloads.base import COMPLETIONS, Request, Session, Turn, Verify, Workload
from chaos.workloads.rescoring import DETAIL_FIELD, prompt_scores, scorable, scorables, scores_of

# The mean of a prefix's number. The low ones stay cached, and the rest are evicted and come back.
_PREFIXES = 4
_RECALL_SHARE = 0.4


class Integrity(Workload):
    name = "integrity"
    summary = "Recall probes, and answers that are scored again, to catch silent corruption."
    needs = ("rescoring",)
    adapts_to = ("allowed_token_ids", "prompt-lists")
    disruptive = True

    def session(self, rng: Random) -> Session:
        calibration = self.profile.calibration
        if calibration and calibration.probes and rng.random() < _RECALL_SHARE:
            return recall.RecallSession(rng, self.profile, calibration, self.place.seed).requests()
        return self._scored_again(rng)

    def check_for(self, request: Request, earlier: list[Turn]) -> Verify | None:
        prompt, detail = request.body["prompt"], request.body.get(DETAIL_FIELD)
        calibration = self.profile.calibration
        if not (detail and calibration and earlier) or earlier[-1].request.body["prompt"] != prompt:
            return None
        first = earlier[-1].answer
        for probe in calibration.probes:
            if prompt == recall.text_of(probe.seed, probe.before, probe.after).with_right_answer:
                scores = prompt_scores(first)[-FIXED_TOKENS:]
                return partial(recall.confirm_change, probe, scores, self._tolerance)
        # A replay may get another answer than the one that the recorded requests score.
        latest = next(filter(None, (scorables(turn.answer) for turn in reversed(earlier))), [])
        scored = [
            (said, scores)
            for said in latest
            if prompt == said.prompt_ids + said.token_ids and (scores := scores_of(said, first))
        ]
        if not scored:
            return None
        # Equal prompts at once may get the same tokens, with wrong logprobs for only one.
        said, scores = max(scored, key=lambda pair: difference(pair[0].logprobs, pair[1]))
        return partial(rescoring.confirm, said, scores, detail, self._tolerance)

    def did_its_job(self, answer: Answer) -> bool:
        return any(choice.prompt_logprobs for choice in answer.choices)

    @property
    def _tolerance(self) -> float:
        calibration = self.profile.calibration
        return calibration.tolerance if calibration else float("inf")

    def _scored_again(self, rng: Random) -> Session:
        profile = self.profile
        number = int(rng.expovariate(1 / _PREFIXES))
        shared = Random(f"{self.place.seed}/{number}") if rng.random() < 0.5 else None
        body = rescoring.answering(profile, rescoring.prompt(rng, profile, shared))
        body |= fields.delivery(rng)
        if "allowed_token_ids" in profile.features and rng.random() < 0.15:
            # A mask that could reach the others, whose tokens would then not be their likeliest.
            allowed = sorted(set(fields.token_ids(rng, profile, 40)))
            yield Request(COMPLETIONS, body | {"allowed_token_ids": allowed, "max_tokens": 8})
        elif said := scorable((yield Request(COMPLETIONS, body))):
            detail = "shared-prefix" if shared else "fresh-prompt"
            yield from rescoring.rescore(said, detail, self._tolerance, text=body["prompt"])
