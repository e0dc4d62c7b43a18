"""An endpoint of your own, and a workload for it: vLLM's /tokenize.

vllm-chaos soak --standin --plugin examples/endpoint.py --workloads chat,tokenize --duration 20s
"""

from chaos.protocol import Api, Violation
from chaos.workloads import Request, Workload


class Tokenize(Api):
    name = "tokenize"
    summary = "Turns text into token ids."
    path = "/tokenize"
    prompt_fields = ("prompt",)

    def check(self, body, reply):
        tokens = reply.get("tokens") if isinstance(reply, dict) else None
        if not isinstance(tokens, list):
            yield Violation("tokens", "missing", "The reply has no list of tokens.")
        elif reply.get("count") != len(tokens):
            evidence = f"The count is {reply.get('count')}, for {len(tokens)} tokens."
            yield Violation("tokens", "miscounted", evidence)


class TokenizeWords(Workload):
    name = "tokenize"
    summary = "Has a few words tokenized."
    needs = ("tokenize",)

    def session(self, rng):
        words = rng.choices(["lantern", "river", "42", "naïve", "的"], k=rng.randint(1, 50))
        yield Request(Tokenize.path, {"prompt": " ".join(words), "add_special_tokens": False})
