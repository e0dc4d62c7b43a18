"""Made-up run folders. The load starts at second 100, and a tally comes every 2 s."""

from random import Random

import msgspec
from msgspec.structs import replace

from chaos import events
from chaos.checks import CHECKS
from chaos.evaluate.evaluator import Evaluator
from chaos.scenario import Duration, Scenario, WorkloadChoice
from chaos.store.journal import Journal
from chaos.store.migration import upgrade_event
from chaos.triage import Incident, RootCause
from chaos.util.text import Redactor
from tests.checks.story import KILL_EXCUSES

HOSTILE = (
    "</script><script>document.title='owned'</script><img src=x onerror=alert(1)> ]]> {{ 7*7 }} "
    "[link](http://127.0.0.1:1) @team ``` | \x1b[2J\x00\uffff\u202e\n# Heading"
)
BUILT_IN = [check for check in CHECKS if check.__module__.startswith("chaos.checks")]


class MadeUpRun:
    def __init__(self, *, seed=1, replicas=1, model="model", sees=("log", "process"), **scenario):
        self.rng, self.now, self.events = Random(seed), 100.0, []
        self.replicas, self.faults, self.memory = range(replicas), 0, 1e9
        scenario.setdefault("workloads", [WorkloadChoice("chat")])
        plan = Scenario(duration=Duration(900), seed=7, **scenario)
        names = [workload.name for workload in plan.workloads]
        for replica in self.replicas:
            url = f"http://127.0.0.1:{replica + 1}"
            self.tell(
                events.RunStarted(90, "1", "made-up", plan, url, [], False),
                *(events.SourceStatus(90, source, True) for source in sees),
                events.Listening(95),
                events.ServerUp(99),
                events.LoadStarted(100, model, "0.35.0", names, [], []),
                replica=replica,
            )

    def tell(self, *told, replica=0):
        self.events += [upgrade_event(replace(event, replica=replica)) for event in told]
        return self

    def load(self, seconds, *, requests=20, gap=0.025, leak=0, failing=None, failures=1):
        """`failing` is a signature that `failures` requests of each tally have."""
        for _ in range(seconds // 2):
            self.now += 2
            self.memory += leak * requests
            for replica in self.replicas:
                tally = events.Tally(self.now, load_seconds=self.now - 100, in_flight=8)
                tally.counts = [events.Count("chat", "ok", "", requests)]
                tally.chunks, tally.exercised = 30 * requests, {"chat": requests}
                for _ in range(min(requests, 20)):
                    tally.first_token.add(0.1 * self.rng.uniform(0.8, 1.2))
                    tally.inter_token.add(gap * self.rng.uniform(0.99, 1.01))
                if failing and not replica:
                    tally.counts.append(events.Count("chat", "failed", failing, failures))
                    trouble = events.Trouble(failing, "logprobs", "error", "Wrong.", failures)
                    tally.troubles = [trouble]
                used = {
                    "api": events.ResourceUsage(memory=int(self.memory + self.rng.random() * 1e5))
                }
                samples = events.ServerSample(self.now), events.ResourceSample(self.now, used)
                self.tell(*samples, tally, replica=replica)
        return self

    def trouble(self, signature, summary="Wrong.", evidence=(), severity="error", replica=0):
        trouble = events.Trouble(signature, "logprobs", severity, summary, 1, list(evidence))
        return self.tell(events.Tally(self.now, troubles=[trouble]), replica=replica)

    def kill(self, takes=10, fault="kill-engine", **aftermath):
        self.faults += 1
        fired = events.FaultFired(self.now, self.faults, fault, True, excuses=KILL_EXCUSES)
        self.tell(fired, events.OutageSignal(self.now + 0.1, "exit", "Exited."))
        self._come_back(takes, **aftermath)
        return self.tell(events.FaultEnded(self.now, self.faults, fault, "", True))

    def die(self, message="'r1'"):
        cause = RootCause("KeyError", message, "vllm/scheduler.py:7 in update")
        death = Incident("engine_death", self.now, ("KeyError",), cause, message)
        return self.tell(events.OutageSignal(self.now, "log", "Died.", death))._come_back(10)

    def resume(self, gap):
        since, self.now = self.now, self.now + gap
        return self.tell(
            events.RunResumed(self.now, since, since - 100),
            events.Listening(self.now),
            events.ServerUp(self.now),
            events.LoadStarted(self.now, "model", "0.35.0", ["chat"], [], []),
        )

    def save(self, folder, ending="completed", checks=BUILT_IN):
        """With no ending it is as if killed: no RunEnded, and no verdict.json."""
        for replica in self.replicas if ending else ():
            self.tell(events.RunEnded(self.now, ending, "", self.now - 100), replica=replica)
        folder.mkdir()
        journal, evaluator = Journal(folder / "journal.sqlite", Redactor()), Evaluator(checks)
        for event in self.events:
            evaluator.observe(journal.append(event))
        journal.close()
        if ending:
            (folder / "verdict.json").write_bytes(msgspec.json.encode(evaluator.verdict()))
        return folder

    def _come_back(self, takes, **aftermath):
        self.now += takes
        self.memory = 1e9
        return self.tell(events.Aftermath(self.now - 1, **aftermath), events.ServerUp(self.now))
