import json
import socket

import pytest

from chaos.target.address import base_url, is_local, require_unused, url_of_command
from chaos.target.api import Reply
from chaos.target.models import choose_model
from chaos.util.errors import UsageError


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("http://localhost:8000/", "http://localhost:8000"),
        ("https://[::1]:8443/team/v1/", "https://[::1]:8443/team"),
        (" http://localhost/v1/chat/completions", "http://localhost"),
    ],
)
def test_base_url(text, url):
    assert base_url(text) == url


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("localhost:8000", "Did you mean http://localhost:8000"),
        ("http://localhost:99999", "not a URL"),
        ("http://me:pw@localhost", "holds a password"),
        ("http://localhost?key=1", "no query"),
    ],
)
def test_bad_urls(text, why):
    with pytest.raises(UsageError, match=why):
        base_url(text)


@pytest.mark.parametrize(
    ("options", "url"),
    [
        ("", "http://127.0.0.1:8000"),
        ("--port 1 --host 0.0.0.0 --port=2", "http://127.0.0.1:2"),
        ("--host :: --ssl_certfile c.pem", "https://[::1]:8000"),
    ],
)
def test_the_url_follows_from_the_command(options, url):
    assert url_of_command(["vllm", "serve", "model", *options.split()]) == url


def test_only_loopback_is_local():
    hosts = ["localhost", "127.0.0.2", "[::1]", "192.0.2.1", "localhost.example"]
    assert [is_local(f"http://{host}") for host in hosts] == [True, True, True, False, False]


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match="in use"):
        require_unused(f"http://127.0.0.1:{taken.getsockname()[1]}")


def test_choosing_the_model():
    models = [{"id": "base", "max_model_len": 64}, {"id": "lora"}, 7]
    listing = Reply(200, json.dumps({"data": models}).encode())
    assert choose_model(listing, None) == ("base", 64)
    assert choose_model(listing, "lora") == ("lora", None)
    with pytest.raises(UsageError, match="Did you mean 'base'"):
        choose_model(listing, "bass")
    with pytest.raises(UsageError, match="lists no model"):
        choose_model(Reply(200, b"<html>"), None)
