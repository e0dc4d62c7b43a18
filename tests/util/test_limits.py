import errno
import socket

import anyio
import pytest

from chaos.monitors.liveness import sign_in
from chaos.target.api import ServerApi
from chaos.util import limits
from chaos.wire import Endpoint
from tests.harness import no_files_left

REFUSED, UNASSIGNED = OSError(errno.ECONNREFUSED, ""), OSError(errno.EADDRNOTAVAIL, "")
UNKNOWN = socket.gaierror(socket.EAI_NONAME, "")


@pytest.mark.parametrize(
    ("errors", "shortage"),
    [
        ([REFUSED], None),
        ([UNKNOWN], None),
        ([REFUSED, OSError(errno.ENFILE, "")], "files"),
        ([REFUSED, UNASSIGNED], "ports"),
    ],
)
def test_what_is_a_shortage(errors, shortage):
    assert limits.shortage_behind(errors, "127.0.0.1", 1) == shortage


def test_a_host_without_ipv6_is_not_out_of_ports(monkeypatch):
    def connect(*_):
        raise UNASSIGNED

    monkeypatch.setattr(socket.socket, "connect", connect)
    assert limits.shortage_behind([UNASSIGNED, REFUSED], "127.0.0.1", 1) is None


@pytest.mark.parametrize("error", [UNKNOWN, OSError(errno.EBUSY, "")])
def test_a_resolver_without_files_is_not_an_unknown_host(error):
    with no_files_left():
        shortage = limits.shortage_behind([error], "localhost", 1)
    assert shortage == "files"


def test_the_controllers_own_shortage_is_no_sign_of_a_lost_server():
    async def ask(port):
        api = ServerApi(Endpoint(f"http://127.0.0.1:{port}"), 5, {})
        refused = await api.one_token(5)
        with no_files_left():
            starved = await api.one_token(5)
        await api.close()
        return sign_in(refused), sign_in(starved), api.shortages

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert anyio.run(ask, deaf.getsockname()[1]) == ("refused", None, {"files": 1})
