from random import Random

from chaos.workloads import prompts
from chaos.workloads.base import CHAT, Request, Session, Workload


class Chat(Workload):
    name = "chat"
    summary = "Streamed chat completions with logprobs."
    needs = ("chat",)
    asks_for_prose = True

    def session(self, rng: Random) -> Session:
        task = prompts.task(rng, self.profile)
        body = {
            "messages": prompts.user_says(task.text),
            "max_tokens": prompts.answer_length(rng, self.profile),
            "temperature": rng.choice((0, 0.7, 1)),
            **prompts.streamed(),
        }
        if "logprobs" in self.profile.features:
            body |= {"logprobs": True, "top_logprobs": prompts.top_logprobs(rng, self.profile)}
        yield Request(CHAT, body, word_to_repeat=task.word_to_repeat)
