import runpy

import pytest
from msgspec.structs import replace

from chaos import events
from chaos.checks.base import CHECKS, Finding
from chaos.core.findings import KINDS
from chaos.core.known_defects import known_defects
from chaos.evaluate.labels import known_id
from chaos.protocol import ToolCall, Traits, Violation
from chaos.protocol.leak import check_leak
from chaos.protocol.tool_rules import ToolRules
from chaos.protocol.violations import Flags
from chaos.scenario import Waiver
from tests.checks.story import Story, attempt, incident
from tests.harness import ROOT

HERMES = "hermes-arguments-first"
RUN_ON = """The arguments of 'get_time', '{}, "name": "get_time"', are not JSON."""
CUT_SHORT = """The arguments of 'add_numbers', '{"a": 1', are not JSON."""
REFUSED = "requests:http-400:messages:expecting-value"
LEAK = "text-leak:text-without-tokens-after-token-ids:completions"
LEAKED = "From character %d, the text is 'secr' but its 2 tokens spell 'hello'.\nPOST %s"


def story(*waived, version="0.36.0", command=()):
    told = Story(waivers=[Waiver(one, "Known.") for one in waived])
    started = replace(told.history.started, server_command=list(command))
    return told.tell(started, replace(told.history.load, server_version=version)).busy()


def broken(check, detail, text, api="chat"):
    return replace(attempt(110, violations=[Violation(check, detail, text)]), api=api)


def garbled(text=RUN_ON, **fields):
    return broken("tool-calls", "arguments-not-json-under-auto", text, **fields)


def causes(verdict):
    return [(cause.severity, cause.known, cause.signatures) for cause in verdict.causes]


def test_a_known_defect_is_one_cause_that_fails_the_run_until_its_id_is_waived():
    calls = garbled(), garbled(api="responses")
    verdict, waived = (story(*ids).requests(*calls).end() for ids in ([], [HERMES]))
    signatures = [f"tool-calls:arguments-not-json-under-auto:{one.api}" for one in calls]
    assert (verdict.verdict, waived.verdict) == ("fail", "pass")
    assert causes(verdict) == causes(waived) == [("error", HERMES, signatures)]


@pytest.mark.parametrize(
    ("version", "calls"),
    [
        ("0.36.0", [garbled(CUT_SHORT)]),
        ("0.36.0", [garbled(), garbled(CUT_SHORT)]),
        ("0.36.0", [garbled("""The arguments of 'get_time', '{}{}', are not JSON.""")]),
        ("0.10.2", [garbled()]),
        (None, [garbled()]),
    ],
)
def test_another_defect_with_the_same_signature_is_not_waived_with_it(version, calls):
    verdict = story(HERMES, version=version).requests(*calls).end()
    assert (verdict.verdict, verdict.causes[0].known) == ("fail", None)


@pytest.mark.parametrize("known", [1, 2, 50])
def test_a_known_defect_does_not_hide_another_that_comes_later(known):
    told = story(HERMES).requests(*(garbled(f"{number} {RUN_ON}") for number in range(known)))
    told.settle(200)
    assert [one.known for one in told.run.findings()] == [HERMES]
    verdict = told.requests(*(garbled(f"{number} {CUT_SHORT}") for number in range(50))).end()
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.known, finding.count) == ("fail", None, known + 50)
    assert CUT_SHORT in finding.evidence[0]
    assert len(finding.evidence) <= 4


@pytest.mark.parametrize(("text", "severity"), [(RUN_ON, "warning"), (CUT_SHORT, "error")])
def test_a_known_defect_in_the_baseline_softens_no_other_cause(text, severity):
    told, signature = story(), "tool-calls:arguments-not-json-under-auto:chat"
    baseline = events.Baseline("old", 100, {signature: 5}, {}, known={signature: HERMES})
    told.history.started.baseline = baseline
    assert told.requests(garbled(text)).end().findings[0].severity == severity


def test_a_defect_of_an_abort_in_the_baseline_softens_nothing_that_came_without_one():
    told, signature = story(), "tool-calls:forced-call-missing:responses"
    known = {signature: "sigterm-completes-response"}
    told.history.started.baseline = events.Baseline("old", 100, {signature: 5}, {}, known=known)
    missing = broken("tool-calls", "forced-call-missing", "It demands a call.", "responses")
    assert told.requests(missing).end().verdict == "fail"


@pytest.mark.parametrize(
    ("signature", "evidence", "is_known"),
    [
        (REFUSED, 'Expecting value (char 0)\n{"max_tokens": 29, "stream": false}', True),
        (REFUSED, 'Expecting value (char 0)\n{"max_tokens": 290, "stream": false}', False),
        (LEAK, LEAKED % (0, '{"prompt": [4], "stop": "e"}'), True),
        (LEAK, LEAKED % (0, '{"prompt": [4]}'), False),
        (LEAK, LEAKED % (40, '{"prompt": [4], "stop": "e"}'), False),
    ],
)
def test_a_label_needs_the_trigger(signature, evidence, is_known):
    finding = Finding(signature, "requests", "error", "Wrong.", 1, 0, 0, [evidence])
    assert bool(known_id(finding, story().history)) == is_known


def test_arguments_that_run_on_are_recognised_however_long():
    flags, body = Flags(), {"tools": [{"name": "f"}]}
    call = ToolCall("1", "f", f'{{"text": "{"a" * 500}"}}, "name": "f"')
    ToolRules(body, Traits(well_formed_tool_calls=True), flags)._check_finished(call, True)
    told = story().requests(attempt(110, violations=flags.violations))
    assert told.end().causes[0].known == HERMES


def test_a_later_release_keeps_the_label_and_a_wildcard_does_not_cover_an_id():
    verdict = story("hermes-*", version="0.100.0rc1.dev3").requests(garbled()).end()
    assert (verdict.verdict, verdict.causes[0].known) == ("fail", HERMES)


@pytest.mark.parametrize(("parser", "known"), [("olmo3", "olmo3-lost-text"), ("qwen3", None)])
def test_a_parsers_defect_needs_that_parser(parser, known):
    lost = broken("twins", "stream-text-start-lost-with-reasoning", "Lost.")
    told = story(command=["vllm", "serve", f"--reasoning-parser={parser}"])
    assert told.requests(lost).end().causes[0].known == known


def test_an_attached_servers_options_count_where_its_process_showed_them():
    told = story()
    told.tell(replace(told.history.load, server_options=["olmo3"]))
    lost = broken("twins", "stream-text-start-lost-with-reasoning", "Lost.")
    assert told.requests(lost).end().causes[0].known == "olmo3-lost-text"


@pytest.mark.parametrize(
    ("options", "known"),
    [
        (["--tool-call-parser", "deepseek_v3"], "deepseek-lost-arguments"),
        (["--tool_call_parser=deepseek_v31"], "deepseek-lost-arguments"),
        (["--tool-call-parser", "deepseek_v32", "--reasoning-parser", "deepseek_v3"], None),
    ],
)
def test_a_reasoning_parser_of_the_same_name_is_not_the_tool_parser(options, known):
    cut = broken("tool-calls", "arguments-not-json", "Cut.")
    assert story(command=["vllm", "serve", *options]).requests(cut).end().causes[0].known == known


@pytest.mark.parametrize(("workload", "known"), [("mcp", "mcp-cancel-scope"), ("chat", None)])
def test_a_cancel_scope_that_names_no_session_is_known_only_where_there_were_some(workload, known):
    told, frames = story(), 'File "/starlette/middleware/base.py"\nFile "/starlette/responses.py"'
    broke = replace(incident("cancel_scope", 110, "cancel-scope"), excerpt=frames)
    told.tell(replace(told.history.load, workloads=[workload]), events.Logged(110, broke))
    assert told.end().causes[0].known == known


@pytest.mark.parametrize(("since", "known"), [("busy", "unsent-request-stays"), ("idle", None)])
def test_requests_that_stay_are_put_down_to_an_abort_that_has_just_failed(since, known):
    kind, said = "operator:call-failed", "HTTP 500: surrogates not allowed"
    failed = events.ActionFailed(110, "abort-requests", kind, "/abort_requests", said, 109)
    points = (
        events.QuietPoint(120, state, 15, 0, events.ServerSample(120)) for state in (since, "busy")
    )
    labels = {one.signature: one.known for one in story().tell(failed, *points).end().findings}
    assert labels["abort:not-idle"] == known


def test_hanging_clients_are_known_only_after_the_faults_that_are_known_to_leave_them():
    told = story("clients-left-hanging").kill(200, 210, clients_waiting=3)
    told.fire(300, 2, "term-api").sign(300.1, "exit").back(310, clients_waiting=3)
    verdict = told.heal(310, 2, "term-api").end()
    assert [(f.fault, f.waived) for f in verdict.findings] == [
        ("kill-engine", False),
        ("term-api", True),
    ]
    assert verdict.down_seconds == pytest.approx(19.8)


@pytest.mark.parametrize(("also_at", "known"), [(110, "sigterm-completes-response"), (500, None)])
def test_a_defect_of_sigterm_is_known_only_if_it_never_came_without_it(also_at, known):
    missing = broken("tool-calls", "forced-call-missing", "It demands a call.", "responses")
    told = story().fire(109.5, name="term-engine").requests(missing).heal(111, name="term-engine")
    told.requests(replace(missing, started=also_at - 1, ended=also_at))
    assert told.end().causes[0].known == known


def test_new_causes_are_grouped_across_apis_and_the_worst_comes_first():
    told = story().requests(garbled())
    told.requests(*(broken("usage", "sum", "Wrong.", api) for api in ("chat", "completions")))
    told.requests(broken("usage", "missing", "Wrong.")).settle(120)
    refusals = ["exception:ValueError:_verify_args:top-p", "exception:ValidationError:f:x"]
    crash = "exception:KeyError:_verify_args:x"
    for signature in *refusals, crash:
        told.tell(events.Logged(130, incident("exception", 130, *signature.split(":")[1:])))
    verdict = told.sign(200, "exit").back(210).end()
    assert causes(verdict) == [
        ("error", None, ["engine_death:unknown-cause"]),
        ("error", None, ["usage:sum:chat", "usage:sum:completions"]),
        ("error", None, ["usage:missing:chat"]),
        ("error", HERMES, ["tool-calls:arguments-not-json-under-auto:chat"]),
        ("warning", None, refusals),
        ("warning", None, [crash]),
    ]


def test_no_id_is_a_signature_and_every_reproducer_exists():
    CHECKS.discover()
    assert not known_defects().keys() & KINDS.keys()
    script = runpy.run_path(str(ROOT / "examples/vllm_defects.py"))
    named = {name for defect in known_defects().values() for name in defect.reproducers}
    assert named == {*script["DEFECTS"], *script["WITH_OPTIONS"]}


@pytest.mark.parametrize(
    ("leaked", "known"),
    [
        ("5oc\ufffd", "repeated-prompt"),
        # The answer's first token completed the character.
        ("5oc\u02c0", "repeated-prompt"),
        ("a long prompt " * 20 + "\ufffd", "repeated-prompt"),
        ("5oc", None),
        ("caf\u00e9 au lait", None),
    ],
)
def test_a_repeated_prompt_is_recognised_however_its_last_character_shows(leaked, known):
    flags = Flags()
    check_leak(flags, f"{leaked}. So", [".", " So"], "text-without-tokens-after-token-ids")
    (violation,) = flags.violations
    told = replace(violation, evidence=f'{violation.evidence}\n{{"prompt": [37, 406, 150]}}')
    sent = replace(attempt(110, violations=[told]), api="completions")
    assert story().requests(sent).end().causes[0].known == known
