from random import Random

from chaos.core.request_fields import RequestField
from chaos.protocol import Answer
from chaos.protocol.generate import GenerateApi
from chaos.wire import Profile
from chaos.workloads import WORKLOADS

BESIDE = {"sampling_params.max_tokens": 2, "sampling_params.n": 2}
FIELDS = [
    RequestField("token_ids", "integer", "list"),
    RequestField("priority", "integer"),
    RequestField("sampling_params", "object"),
    RequestField("sampling_params.max_tokens", "integer", beside=BESIDE),
    RequestField("sampling_params.stop_token_ids", "integer", "list", beside=BESIDE),
]
PROFILE = Profile(
    "m", 512, 5, frozenset({"completions", "generate"}), request_fields={GenerateApi.path: FIELDS}
)


def sent(sessions=300):
    workload = WORKLOADS["boundary-generate"](PROFILE, {})
    for number in range(sessions):
        session, answer = workload.session(Random(number)), None
        for _ in range(100):
            try:
                request, answer = session.send(answer), Answer()
            except StopIteration:
                break
            if request.edge:
                yield request


def test_each_field_goes_where_the_endpoint_takes_it():
    requests = list(sent())
    assert {request.path for request in requests} == {GenerateApi.path}
    outer = {"token_ids", "sampling_params", "stream", "stream_options", "priority"}
    assert set().union(*(request.body for request in requests)) == outer
    sampling = {request.edge: request.body["sampling_params"] for request in requests}
    assert sampling["max_tokens=2147483647"]["max_tokens"] == 2**31 - 1
    assert not any("n" in one or "prompt" in one for one in sampling.values())


def test_a_long_list_that_is_answered_comes_again_beside_other_options():
    own = [one.body["sampling_params"] for one in sent() if one.edge == "stop_token_ids=129 items"]
    assert {(len(one["stop_token_ids"]), one.get("min_tokens")) for one in own} == {
        (129, None),
        (129, 1),
    }
