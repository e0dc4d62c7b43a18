import anyio
import httpx
import pytest

from chaos.faults import MissedError, victims
from chaos.probe.terms import MARK
from chaos.scenario import Duration
from tests.harness import wait_until
from tests.probe.harness import fault, toy_server

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("name", "options", "got"),
    [
        ("cancel-request-task", {}, "HTTP 500"),
        ("cancel-request-task", {"streamed": True}, "incomplete"),
        ("cancel-stream-task", {}, "incomplete"),
        ("raise-in-send", {"exception": "BrokenPipeError"}, "incomplete"),
    ],
)
async def test_only_the_victim_fails(toy, name, options, got):
    body = {"max_tokens": 200, "stream": True}
    async with (
        httpx.AsyncClient(trust_env=False, verify=False) as client,
        client.stream("POST", f"{toy.url}/v1/completions", json=body) as bystander,
        toy.struck_by(fault(name, **options)) as (fate,),
    ):
        assert await bystander.aread() == b"x" * 200
    assert got in fate.client_got
    assert fate.released
    assert fault(name, **options).excuses == ()
    if exception := options.get("exception"):
        assert f"{exception}: {MARK}" in toy.log.read_text()


async def test_a_victim_that_is_never_aborted_is_told_of_and_then_aborted(monkeypatch):
    monkeypatch.setattr(victims, "RELEASE_LIMIT", 0.7)
    with toy_server("never-aborts") as toy:
        async with toy.struck_by(fault("cancel-request-task")) as (fate,):
            assert (fate.released, fate.streamed, toy.state["held"]) == (False, False, 1)
            assert fate.tokens_after > 0
        wait_until(lambda: not toy.state["held"], timeout=5)


@pytest.mark.parametrize(
    ("exception", "why"),
    [("NoSuchError", "no exception named"), ("os.system", "no exception named")],
)
async def test_a_name_that_is_no_exception_misses(toy, exception, why):
    with pytest.raises(MissedError, match=why):
        async with toy.struck_by(fault("raise-in-send", exception=exception)):
            pass


async def test_the_output_handler_is_cancelled(toy):
    httpx.post(f"{toy.url}/v1/completions", json={"max_tokens": 1}, trust_env=False)  # noqa: ASYNC210
    async with toy.struck_by(fault("cancel-output-handler")):
        assert toy.state["lost"]


async def test_a_blocked_loop_answers_nobody_but_shows_its_lag(toy):
    async with toy.struck_by(fault("block-loop", lasts=Duration(3600))):
        with pytest.raises(httpx.ReadTimeout):
            toy.get("/state", timeout=0.3)
        async with toy.probe.line(toy.probe.sockets("api")[0]) as line:
            assert (await line.ask("status"))["lag"] > 0.1
    assert (await anyio.to_thread.run_sync(toy.get, "/state")).status_code == 200
