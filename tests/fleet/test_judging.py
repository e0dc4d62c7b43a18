"""What a fleet's faults and outages excuse, and whom its findings name."""

from collections import defaultdict

import pytest
from msgspec.structs import replace

from chaos import events
from chaos.checks.growth.trend_words import overview
from chaos.evaluate.evaluator import Evaluator
from chaos.report.meters import Meters
from chaos.report.run_metrics import metrics_of
from chaos.scenario import Duration, Gate, Scenario, WorkloadChoice
from chaos.state.outcome_classifier import OutcomeClassifier
from tests.checks.story import CORRUPT, DEAD, Story, attempt, deaths, incident, refusal


class Part(Story):
    def __init__(self, run, told, number, role, name, scenario):
        self.run, self.events, self.number = run, told, number
        self.evaluator = run.replica(number)
        self.history = self.evaluator.history
        self.classifier = OutcomeClassifier(self.history)
        url, command = f"http://127.0.0.1:{number + 1}", ["vllm", "serve"]
        self.tell(
            events.RunStarted(
                90, "1", "story", scenario, url, command, False, role=role, name=name
            ),
            *(events.SourceStatus(90, source, True) for source in ("log", "process", "metrics")),
            events.ServerUp(99),
            events.LoadStarted(100, "model", None, [] if number else ["chat"], [], []),
        )

    def tell(self, *told):
        for event in told:
            self.events.append(replace(event, replica=self.number))
            self.run.observe(self.events[-1])
        return self


class Fleet:
    def __init__(self, roles=("replica", "replica"), routed=(50, 50), **fields):
        self.run, self.events = Evaluator(), []
        scenario = Scenario(duration=Duration(900), workloads=[WorkloadChoice("chat")], **fields)
        named = [("router", "router"), *((role, f"{role}-{n}") for n, role in enumerate(roles, 1))]
        self.parts = [Part(self.run, self.events, n, *one, scenario) for n, one in enumerate(named)]
        self.router, self.first, self.second = self.parts
        self.router.busy().settle(102)
        for part, requests in zip(self.parts[1:], routed, strict=True):
            part.tell(events.Routed(102, requests))

    def outcome_of(self, request):
        (outcome,) = self.router.requests(request).settle(500)
        return outcome

    def end(self):
        self.router.end()
        for part in self.parts[1:]:
            part.tell(events.RunEnded(1000, "completed"))
        verdict, again = self.run.verdict(), Evaluator()
        for event in self.events:
            again.observe(event)
        assert again.verdict() == verdict
        return verdict


def named(verdict):
    return {(finding.signature, finding.replica) for finding in verdict.findings}


def bad_gateway(at):
    return refusal(at, 502, "Bad Gateway", "", started=at - 0.1)


def test_a_sound_fleet_passes_a_kill_and_counts_it_once():
    fleet = Fleet()
    fleet.second.kill(200, back_at=260)
    for harmed in attempt(200.2, "cut"), attempt(201, error=DEAD), bad_gateway(205):
        assert fleet.outcome_of(harmed) == ("excused", "kill-engine")
    verdict = fleet.end()
    assert (verdict.verdict, deaths(verdict), verdict.down_seconds) == ("pass", (1, 0), 0)
    assert (verdict.faults, verdict.totals.requests) == ({"kill-engine": 1}, 103)
    assert verdict.strength.requests == 100


@pytest.mark.parametrize(
    ("harmed", "symptom"),
    [
        (bad_gateway(215), "fleet:no-failover"),
        (attempt(231, "cut", started=220), "requests:connection-cut:chat"),
        # It had tokens when the struck replica was long gone.
        (attempt(210, "cut", started=190, chunks=9), "requests:connection-cut:chat"),
        (attempt(231, "stalled", last_progress=199.9), "aftermath:clients-left-hanging"),
        (attempt(201, violations=[CORRUPT]), "logprobs:not-finite:chat"),
    ],
)
def test_a_kill_excuses_only_what_the_struck_replica_can_have_done(harmed, symptom):
    fleet = Fleet()
    fleet.second.kill(200, back_at=260)
    outcome, name = fleet.outcome_of(harmed)
    assert (outcome, name.partition("@")[0]) == ("failed", symptom)
    assert fleet.end().verdict == "fail"


def test_a_frozen_replica_excuses_stalls_and_does_not_silence_the_router():
    fleet = Fleet()
    fleet.first.fire(200, name="freeze-engine", lethal=False, excuses=["stall"])
    assert [fault.excuses for fault in fleet.router.history.faults.open] == [[]]
    assert fleet.router.history.is_disturbed(230)
    stalled = attempt(250, "no-first-token", last_progress=220)
    assert fleet.outcome_of(stalled) == ("excused", "freeze-engine")
    assert fleet.outcome_of(attempt(250, "cut"))[0] == "failed"


def test_a_fleet_that_stops_serving_is_not_excused_by_one_replicas_fault():
    fleet = Fleet()
    fleet.first.fire(200).sign(200.1, "exit")
    fleet.router.sign(202, "gateway").back(230)
    fleet.first.back(260).heal(260)
    assert fleet.outcome_of(bad_gateway(203)) == ("failed", "outage")
    verdict = fleet.end()
    assert (named(verdict), deaths(verdict)) == ({("fleet:stopped-serving", "router")}, (1, 0))
    assert "while replica-1 was down" in verdict.findings[0].summary


def test_the_replica_that_dies_is_named_and_its_requests_add_no_finding():
    fleet = Fleet()
    fleet.second.sign(200, "log", incident("engine_death", 200)).back(260)
    assert fleet.outcome_of(attempt(200.5, error=DEAD)) == ("failed", "outage")
    verdict = fleet.end()
    assert named(verdict) == {("engine_death:KeyError", "replica-2")}
    assert [one.verdict for one in verdict.replicas[1:]] == ["pass", "fail"]
    assert verdict.strength.deaths_per_million_under is None


def test_a_broken_path_to_a_replica_explains_no_request():
    fleet = Fleet()
    fleet.second.sign(200, "unreachable").back(260, same_process=True)
    assert fleet.outcome_of(attempt(201, "cut")) == ("failed", "requests:connection-cut:chat")


def test_a_restart_excuses_nothing():
    fleet = Fleet()
    fleet.first.fire(200, name="restart-replica", excuses=[], orderly=True).sign(201, "stop")
    fleet.outcome_of(attempt(202, was_aborted=True))
    fleet.outcome_of(bad_gateway(230))
    fleet.first.back(260).heal(260, name="restart-replica")
    verdict = fleet.end()
    assert named(verdict) == {("fleet:requests-lost", "router")}
    assert verdict.findings[0].count == verdict.recovery[0].harmed == 2


def test_the_only_prefill_server_takes_the_fleet_down_with_it():
    fleet = Fleet(roles=("prefill", "decode"))
    fleet.first.fire(200).sign(200.1, "exit")
    fleet.router.sign(200.1, "gateway")
    fleet.second.tell(events.Logged(203, incident("exception", 203)))
    fleet.first.back(260).heal(260)
    fleet.router.back(262)
    assert fleet.outcome_of(bad_gateway(240)) == ("excused", "kill-engine")
    verdict = fleet.end()
    assert (verdict.verdict, named(verdict), deaths(verdict)) == ("pass", set(), (1, 0))


def test_a_replica_without_traffic_has_not_been_tested():
    verdict = Fleet(routed=(100, 0)).end()
    assert verdict.verdict == "inconclusive"
    assert [doubt[:31] for doubt in verdict.reasons] == ["replica-2: It got 0 of the 100 "]


@pytest.mark.parametrize(("routed", "result"), [(12, "inconclusive"), (60, "pass")])
def test_a_replica_that_the_router_soon_drops_has_not_been_tested(routed, result):
    fleet = Fleet(routed=(1000 - routed, routed))
    fleet.router.requests(*(attempt(103) for _ in range(900))).settle(110)
    assert fleet.end().verdict == result


def test_a_replica_is_due_no_requests_while_it_restarts():
    fleet = Fleet(routed=(988, 12))
    fleet.router.requests(*(attempt(103) for _ in range(900))).settle(110)
    fleet.second.kill(120, back_at=980)
    assert fleet.end().verdict == "pass"


def test_no_alert_expects_load_on_a_replica_and_a_fault_is_exported_once():
    fleet = Fleet()
    fleet.first.kill(200, back_at=260)
    samples = [
        s for family in metrics_of(fleet.run, defaultdict(Meters), "r") for s in family.samples
    ]

    def by_replica(name):
        return [sample.value for sample in samples if sample.name == f"vllm_chaos_{name}"]

    assert (by_replica("load_expected"), by_replica("faults_total")) == ([1, 0, 0], [0, 1])


def test_the_gate_of_cancellations_counts_each_replicas_own_requests():
    fleet = Fleet(routed=(1000, 10), gate=Gate(cancelled_errors_per_million=2000))
    for part in fleet.parts[1:]:
        part.tell(events.Logged(200, incident("cancelled_error", 200)))
    gated = {replica for name, replica in named(fleet.end()) if name == "gate:cancelled-errors"}
    assert gated == {"replica-2"}


def test_the_replica_that_leaks_is_named():
    fleet = Fleet()
    for at in range(105, 1000, 5):
        for part, growth in (fleet.first, 0), (fleet.second, 2**20):
            used = {"api": events.ResourceUsage(memory=2**30 + growth * at)}
            part.tell(events.Routed(at, 500, 8), events.ResourceSample(at, used))
    verdict = fleet.end()
    assert named(verdict) == {("leak:memory:api", "replica-2")}
    assert "an hour) on replica-2; no steady growth in 1 other" in overview(verdict.trends)
