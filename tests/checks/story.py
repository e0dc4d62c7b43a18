"""Made-up runs, told event by event. The load starts at second 100."""

from chaos import events
from chaos.checks import CHECKS
from chaos.core.findings import signature_of
from chaos.evaluate.evaluator import Evaluator
from chaos.monitors.run_state import RunState
from chaos.protocol import ServerError, Violation
from chaos.report.meters import Meters
from chaos.scenario import Duration, Scenario, WorkloadChoice
from chaos.state.outcome_classifier import OutcomeClassifier
from chaos.triage import Incident, RootCause
from chaos.wire import Attempt, Batch

DEAD = ServerError(500, "InternalServerError", "EngineCore encountered an issue.")
CORRUPT = Violation("logprobs", "not-finite", "A logprob is NaN.")
KILL_EXCUSES = ["error", "cut", "unreachable"]


def attempt(ended, end="complete", *, started=None, last_progress=None, status=200, **fields):
    started = min(ended - 1, last_progress or ended) if started is None else started
    last_progress = ended if last_progress is None else last_progress
    return Attempt("r", "chat", "chat", started, last_progress, ended, end, status=status, **fields)


def refusal(at, status, message="No.", kind="BadRequestError", **fields):
    return attempt(at, status=status, error=ServerError(status, kind, message), **fields)


def incident(kind, at, *detail, **fields):
    cause = RootCause("KeyError", "'r1'", "vllm/scheduler.py:7 in update")
    return Incident(kind, at, detail or ("KeyError",), cause, "Traceback", **fields)


class Story:
    def __init__(self, *, strict=False, sees=("log", "process"), named=(), checks=CHECKS, **fields):
        self.run, self.events = Evaluator(checks), []
        self.evaluator = self.run.replica(0)
        self.history, self.state, self.meters = self.evaluator.history, RunState(), Meters()
        self.classifier = OutcomeClassifier(self.history)
        scenario = Scenario(duration=Duration(900), workloads=[WorkloadChoice("chat")], **fields)
        self.tell(
            *(events.SourceStatus(90, source, True) for source in sees),
            events.RunStarted(90, "1", "story", scenario, "http://127.0.0.1:1", [], strict),
            events.Listening(95),
            events.ServerUp(99),
            events.LoadStarted(100, "model", None, ["chat"], [], list(named)),
        )

    def tell(self, *told):
        for event in told:
            self.events.append(event)
            self.state.observe(event)
            for one in self.evaluator.observe(event):
                self.meters.observe(one)
        return self

    def requests(self, *attempts, **batch):
        self.classifier.take(Batch(0, list(attempts), **batch))
        return self

    def busy(self, count=100):
        return self.requests(*(attempt(101, exercised=True) for _ in range(count)))

    def settle(self, now, alive_at=None, final=False):
        """The outcomes that were given, by outcome and symptom."""
        tally = self.classifier.settle(now, now if alive_at is None else alive_at, final)
        self.tell(tally)
        return {
            (count.outcome, signature_of(count.symptom, fault=count.fault)): count.requests
            for count in tally.counts
        }

    def sign(self, at, kind, found=None):
        return self.tell(events.OutageSignal(at, kind, f"A sign: {kind}.", found))

    def fire(self, at, number=1, name="kill-engine", lethal=True, excuses=KILL_EXCUSES, **fields):
        return self.tell(events.FaultFired(at, number, name, lethal, excuses=excuses, **fields))

    def heal(self, at, number=1, name="kill-engine", took_effect=True):
        return self.tell(events.FaultEnded(at, number, name, "", took_effect))

    def back(self, at, same_process=None, **aftermath):
        return self.tell(events.Aftermath(at - 1, **aftermath), events.ServerUp(at, same_process))

    def kill(self, at, back_at, number=1, **aftermath):
        self.fire(at, number).sign(at + 0.1, "exit")
        return self.back(back_at, **aftermath).heal(back_at, number)

    def end(self, ending="completed", at=1000):
        self.settle(at, final=True)
        self.tell(events.RunEnded(at, ending, "it was stopped.", at - 100))
        return self.evaluator.verdict()


def found(verdict):
    return {finding.signature: finding.severity for finding in verdict.findings}


def deaths(verdict):
    """Injected, and unplanned."""
    totals = verdict.totals
    return totals.injected_deaths, totals.engine_deaths - totals.injected_deaths
