import json
from random import Random

import pytest

from chaos.repro.case import body_of, for_model, with_secrets, with_trial_salt
from chaos.repro.replay import judge_absence
from chaos.repro.trust import require_sound
from chaos.scenario import FaultChoice
from chaos.store.bundle import Firing, Replays, read_bundle
from chaos.store.masking import without_prompts
from chaos.triage import RootCause
from chaos.util.errors import UsageError
from chaos.wire import Profile
from chaos.workloads.constraints import KINDS, constraint_in, random_constraint
from chaos.workloads.markers import new_marker
from tests.mock.harness import CHAT, chat
from tests.repro.made_up import bundle, flight, saved

ODD = {"prompt": "\ud800", "top_k": 2**70, "temperature": float("inf")}


def firing(name, **fields):
    return {"at": 0, "choice": {"name": name, **fields}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_bundle_keeps_odd_values_however_it_is_saved(tmp_path, encoding):
    path = saved(tmp_path, bundle("hang", flight(1, ODD)))
    path.write_text(path.read_text() + "\n\n", encoding=encoding, newline="\r\n")
    assert body_of(read_bundle(path).flights[0]) == {"model": "mock", **ODD}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda plain: plain.update(format=2), "has format 2. Upgrade"),
        (lambda plain: plain.pop("finding"), "missing required field `finding`"),
        (lambda plain: plain["flights"][0].update(path="/v1 HTTP/1.1\r\nX: y"), "path"),
        (lambda plain: plain["flights"][0].update(body="[" * 10**6), "not a JSON object"),
        (lambda plain: plain["flights"][0].update(headers={"a": "b\r\nc"}), "not printable"),
        (lambda plain: plain["flights"][0].update(ended=1e9), "exceeds the limits"),
        (lambda plain: plain["flights"][0].update(headers={"Host": "b"}), "the client's own"),
        (lambda plain: plain["timeouts"].update(stall="nan"), "A timeout"),
        (lambda plain: plain.update(replays={"tries": 1, "hits": 0}), "at least one hit"),
        (lambda plain: plain.update(faults=[firing("disconnect-rst")]), "strikes single requests"),
        (lambda plain: plain.update(faults=[firing("slow-step", options={"a": 1})]), "slow-step"),
    ],
)
def test_an_edited_bundle_is_refused_with_the_cause(tmp_path, edit, message):
    path = saved(tmp_path, bundle("hang", flight(1, ODD)))
    edit(plain := json.loads(path.read_text()))
    path.write_text(json.dumps(plain))
    with pytest.raises(UsageError, match=message):
        require_sound(read_bundle(path), "it")


def test_omitted_prompts_keep_their_shape_and_leave_no_trace(tmp_path):
    secret = "Geheim 42 秘密"
    own = flight(1, chat(secret, stop=[secret], top_p=0.5), CHAT, workload="own", response=secret)
    ids = flight(2, {"prompt": [[31337, 7]]}, workload="own", evidence=[secret])
    made = bundle("hang", own, ids, ours := flight(3, {"prompt": "river"}))
    made.log = f'{secret}\n  File "vllm/core.py", line 3, in step\nKeyError: {secret}'
    made.root_cause, made.finding.summary = RootCause("KeyError", secret), secret
    made.finding.evidence = [secret]
    masked = without_prompts(made)
    text = saved(tmp_path, masked).read_text()
    assert not any(word in text for word in ("Geheim", "秘密", "u79d8", "31337"))
    assert body_of(masked.flights[0]) == body_of(own) | chat("xxxxxx 11 xx", stop=["xxxxxx 11 xx"])
    assert (masked.flights[2], masked.log) == (ours, 'File "vllm/core.py", line 3, in step')


def test_omitted_prompts_keep_what_a_replay_needs():
    marker, call = (
        new_marker(Random(1)),
        {"arguments": '{"type": "Z\\u00fcrich", "n": 42, "b": true}'},
    )
    own = flight(1, {"prompt": f"Secret ({marker})", "function": call}, workload="own")
    body = body_of(without_prompts(bundle("hang", own)).flights[0])
    assert body["prompt"] == f"xxxxxx ({marker})"
    assert json.loads(body["function"]["arguments"]) == {"type": "xxxxxx", "n": 1, "b": True}


def test_trials_share_no_prefix_and_requests_share_those_that_they_did():
    def salts(trial):
        bodies = [{"prompt": "a"}, {"prompt": "b"}, {"prompt": "a", "cache_salt": "x"}]
        return [body_of(with_trial_salt(flight(1, body), trial))["cache_salt"] for body in bodies]

    first, second, third = salts("one")
    assert first == second != third
    assert not {first, third} & set(salts("two"))


def test_only_the_recorded_model_is_replaced():
    flights = [flight(1, {}), flight(2, {"model": "adapter"})]
    assert [body_of(for_model(f, "mock", "new"))["model"] for f in flights] == ["new", "adapter"]


@pytest.mark.parametrize("features", [{"structured-fields"}, {"guided-fields"}])
def test_a_constraint_can_be_read_back_from_its_request(features):
    rng, profile = Random(1), Profile("m", features=frozenset(features))
    for kind in KINDS * 20:
        made = random_constraint(rng, profile, kind, "marker")
        read = constraint_in(made.fields(profile))
        assert (read.kind, read.value, read.pattern) == (made.kind, made.value, made.pattern)


@pytest.mark.parametrize(
    ("before", "tries", "is_partial", "status", "words"),
    [
        (None, 100, False, 3, "1 time in 500 requests, and 1,498 without it"),
        (Replays(1, 1), 5, False, 3, "takes 14 more"),
        (Replays(10, 2), 14, False, 3, "takes 1 more"),
        (Replays(10, 2), 15, False, 0, "Fixed"),
        (Replays(10, 2), 15, True, 3, "A fault was left out"),
    ],
)
def test_absence_is_a_fix_only_against_a_known_rate(
    tmp_path, before, tries, is_partial, status, words
):
    judged = judge_absence(tmp_path / "made.json", bundle("hang"), before, tries, is_partial)
    assert (judged[0], words in judged[1]) == (status, True), judged


@pytest.mark.parametrize(("fired", "words"), [(4, "4 kill-engine faults, and 12"), (0, "1 kill-e")])
def test_the_chance_of_what_a_fault_provokes_is_one_firing(tmp_path, fired, words):
    made = bundle("aftermath:orphans@kill-engine", faults=[Firing(0, FaultChoice("kill-engine"))])
    made.faults_fired = {"kill-engine": fired}
    assert f"1 time in {words}" in judge_absence(tmp_path / "made.json", made, None, 5, False)[1]


def test_the_firings_are_those_of_the_whole_run_if_it_is_at_hand(tmp_path):
    made = bundle("aftermath:orphans@kill-engine")
    verdict = {"format": 1, "totals": {"requests": 9000}, "faults": {"kill-engine": 20}}
    verdict["findings"] = [{"signature": made.finding.signature, "count": 2}]
    (tmp_path / "verdict.json").write_text(json.dumps(verdict))
    _, line = judge_absence(tmp_path / "bundles/made.json", made, None, 5, False)
    assert "2 times in 20 kill-engine faults, and 30 without it" in line


def test_a_redacted_field_is_given_again():
    made = flight(1, {"key": "[redacted]", "n": 2})
    body = body_of(with_secrets(made, {"key": "sesame", "n": 1, "more": 1}))
    assert body == {"model": "mock", "key": "sesame", "n": 2}
