from importlib.metadata import PackageNotFoundError
from unittest.mock import Mock

import httpx
import pytest

from chaos.toolserver import ledger, serve
from chaos.toolserver.access import TOKEN_VARIABLE, shared_token
from chaos.toolserver.active_faults import MAX_ORDERS, ActiveFaults
from chaos.toolserver.handle import ToolServer
from chaos.toolserver.messages import LEDGER_PATH, ORDER_PATH, ToolOrder
from chaos.util.errors import UsageError
from tests.toolserver.client import call, ledger_shows, session_with
from tests.toolserver.conftest import TOKEN

pytestmark = pytest.mark.anyio


async def test_a_call_is_entered_in_the_ledger_and_never_run(tools, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    async with session_with(tools, "resp_a") as session:
        assert [tool.name for tool in (await session.list_tools()).tools] == ["python"]
        assert await call(session, code) == "42"
        assert not (await session.call_tool("cleanup_session", {})).is_error
        assert (await session.call_tool("python", {"code": 1})).is_error
        page = await tools.read(prefix="resp_a")

    assert [(entry.request_id, entry.calls) for entry in page.oldest_open] == [("resp_a", 1)]
    assert page.latest_calls[-1].code == code
    assert not (tmp_path / "ran").exists()
    assert await ledger_shows(tools, lambda page: not page.open_sessions, prefix="resp_a")


async def test_control_needs_the_token(tools):
    async with httpx.AsyncClient(base_url=tools.url, trust_env=False) as client:
        replies = [await client.get(LEDGER_PATH), await client.post(ORDER_PATH, json={})]

    assert [reply.status_code for reply in replies] == [401, 401]
    with pytest.raises(UsageError, match=TOKEN_VARIABLE):
        await ToolServer(tools.url, "wrong").start()


@pytest.mark.parametrize(
    ("body", "status"), [(b"{", 400), (b'{"key": "", "act": "x"}', 400), (b" " * 5000, 413)]
)
async def test_a_bad_order_is_refused(tools, body, status):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with httpx.AsyncClient(headers=headers, trust_env=False) as client:
        assert (await client.post(tools.url + ORDER_PATH, content=body)).status_code == status


async def test_an_order_lapses_by_itself(tools):
    await tools.give(ToolOrder("forgotten", "stall", lapses_in=0.2))
    async with session_with(tools) as session:
        assert await call(session) == "42"

    assert (await tools.read()).struck == {}


def test_the_ledger_and_the_orders_are_bounded():
    book, active_faults = ledger.Ledger(), ActiveFaults()
    for _ in range(ledger.MAX_OPEN):
        book.note_call(session := book.open("r" * 1000), "c" * 1000)
    page = book.page({}, "", 3600, 0)
    for number in range(MAX_ORDERS):
        active_faults.take(ToolOrder(str(number), "fail", lapses_in=600))

    assert book.is_full
    assert len(page.oldest_open) == len(page.latest_calls) == ledger.MAX_LISTED
    assert len(page.latest_calls[0].code) == len(session.request_id) == 200
    with pytest.raises(ValueError, match="At most"):
        active_faults.take(ToolOrder("more", "fail", lapses_in=600))


def test_the_token_file_is_private_and_serves_only_this_host(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)

    token = shared_token()

    (file,) = (tmp_path / "vllm-chaos").iterdir()
    assert token == shared_token() == file.read_text()
    assert file.stat().st_mode & 0o077 == 0
    with pytest.raises(UsageError, match="another host"):
        shared_token(is_local=False)


def test_a_missing_sdk_names_the_extra(monkeypatch):
    monkeypatch.setattr(serve, "version", Mock(side_effect=PackageNotFoundError))

    with pytest.raises(UsageError, match=r"`mcp` extra: pip install .\.\[mcp\]"):
        serve.serve("127.0.0.1", 0)
