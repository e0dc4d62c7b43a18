from random import Random

from chaos.workloads import prompts
from chaos.workloads.base import CHAT, Request, Session, Workload


class Chat(Workload):
    name = "chat"
    summary = "Streamed chat completions with logprobs."
    needs = ("chat",)

    def session(self, rng: Random) -> Session:
        body = {
            "messages": prompts.user_says(prompts.prompt(rng, self.profile)),
            "max_tokens": prompts.answer_length(rng, self.profile),
            "temperature": rng.choice((0, 0.7, 1)),
            **prompts.streamed(),
        }
        if "logprobs" in self.profile.features:
            body |= {"logprobs": True, "top_logprobs": prompts.top_logprobs(rng, self.profile)}
        yield Request(CHAT, body)
