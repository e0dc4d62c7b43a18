"""A workload, a fault and a check of one's own. Try them with examples/plugin.toml."""

from chaos.checks import Check
from chaos.events import Tally
from chaos.faults import MissedError, ScheduledFault
from chaos.protocol import Violation
from chaos.scenario import Section
from chaos.workloads import Request, Workload


class Parrot(Workload):
    name = "parrot"
    summary = "Asks for a word back."
    needs = ("chat",)

    class Options(Section, frozen=True):
        word: str = "lantern"

    def session(self, rng):
        def verify(answer):
            text = answer.choices[0].text
            if self.options.word not in text:
                yield Violation("parrot", "wrong-word", f"The answer was {text!r}.")

        message = {"role": "user", "content": f"Repeat this word: {self.options.word}"}
        body = {"messages": [message], "max_tokens": rng.randint(40, 80), "stream": True}
        yield Request("/v1/chat/completions", body, verify=verify)


class ScrapeFlood(ScheduledFault):
    name = "scrape-flood"
    summary = "Reads /metrics 50 times in a row. No request may suffer."

    async def inject(self, reach):
        replies = [await reach.api.get("/metrics") for _ in range(50)]
        if not any(reply.ok for reply in replies):
            raise MissedError("The server has no /metrics.")
        return f"{len(replies)} scrapes"


class SlowFirstToken(Check):
    name = "slow-first-token"
    summary = "The median first token takes under two seconds, in every tally."

    def observe(self, event):
        if isinstance(event, Tally) and (event.first_token.quantile(0.5) or 0) > 2:
            self.report("slow-first-token", "warning", "The median first token took over 2 s.")
