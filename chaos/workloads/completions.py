from random import Random

from chaos.workloads import prompts
from chaos.workloads.base import COMPLETIONS, Request, Session, Workload


class Completions(Workload):
    name = "completions"
    summary = "Streamed text completions with logprobs."
    needs = ("completions",)
    asks_for_prose = True

    def session(self, rng: Random) -> Session:
        task = prompts.task(rng, self.profile)
        body = {
            "prompt": task.text_to_continue,
            "max_tokens": prompts.answer_length(rng, self.profile, may_think=False),
            "temperature": rng.choice((0, 0.7, 1)),
            **prompts.streamed(),
        }
        if "logprobs" in self.profile.features:
            body["logprobs"] = prompts.top_logprobs(rng, self.profile)
        yield Request(COMPLETIONS, body, word_to_repeat=task.word_to_repeat)
