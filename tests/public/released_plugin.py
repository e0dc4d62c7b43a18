"""A plugin that uses every member that the released docs show. The tests load it by its path."""

from chaos.checks import Check
from chaos.events import Event, Tally
from chaos.faults import MissedError, ScheduledFault
from chaos.protocol import Violation
from chaos.scenario import Section
from chaos.workloads import Request, Workload

CHAT = "/v1/chat/completions"


def verify(answer):
    yield Violation("mine", "seen", f"The answer was {answer.choices[0].text!r}.")


class Mine(Workload):
    name = "mine"
    summary = "Uses every member of a workload."
    needs = ("chat",)
    uses = ("tools", "required-tool", "named-tool", "strict", "system-role", "reasoning", "n")
    adapts_to = ("responses", "json-schema", "regex", "choice", "grammar", "echo")
    disruptive = False

    class Options(Section, frozen=True):
        word: str = "lantern"

    def session(self, rng):
        profile = self.profile
        assert (profile.model, profile.context_length, profile.max_logprobs) == ("mock", 8192, 20)
        assert {"chat", "completions", "logprobs", *self.adapts_to} <= profile.features
        assert set(self.uses) - {"reasoning"} <= profile.features
        message = {"role": "user", "content": f"Repeat this word: {self.options.word}"}
        body = {"messages": [message], "max_tokens": rng.randint(40, 80), "stream": True}
        if answer := (yield Request(CHAT, body)):
            assert answer.choices[0].text.strip() == "harbour"
        assert (yield Request(CHAT, body, verify=verify)) is None
        invalid = body | {"temperature": -1}
        yield Request(CHAT, invalid, invites_refusal=True, is_invalid=True, edge="temperature=-1")

    def check_for(self, request, earlier):
        return verify

    def did_its_job(self, answer):
        return bool(answer.choices[0].text)


class Poke(ScheduledFault):
    name = "poke"
    summary = "Uses every member of a fault."
    lasts = 0.1
    excuses = ("error", "cut", "unreachable", "stall")
    excuses_only = ("mine",)
    lethal = survivable = False

    class Options(Section, frozen=True):
        file: str = ""

    def why_unavailable(self, reach):
        return None if callable(reach.guardian.entrust) else "There is no guardian."

    async def inject(self, reach):
        if not (await reach.api.get("/metrics")).ok:
            raise MissedError("The server has no /metrics.")
        return "the metrics"

    async def heal(self, reach):
        with open(self.options.file, "w") as file:  # noqa: ASYNC230, PTH123
            file.write("healed")


class Witness(Check):
    name = "witness"
    summary = "Uses every member of a check."

    def observe(self, event):
        assert isinstance(event, Event)
        if isinstance(event, Tally) and event.first_token.quantile(0.5) and self.history.total():
            self.report("witness:tally", "warning", f"A tally came at {event.at}.")

    def observe_outage(self, outage):
        assert outage in self.history.outages
        self.report(f"witness:{outage.kind}", "warning", f"It began at {outage.began}.")

    def doubts(self):
        return [] if self.history.faults_fired["poke"] else ["Nothing poked."]

    def why_skipped(self):
        return None


class Unable(Check):
    name = "unable"
    summary = "Lacks something."

    def why_skipped(self):
        return "It lacks a reason."
