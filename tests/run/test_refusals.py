"""Runs that cannot begin: one message, status 2, and no run folder."""

import socket

import pytest

from tests.harness import clean_env, mock_command, soak
from tests.run.servers import attachable

slow = pytest.mark.slow
KEY = "sk-not-a-real-key"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with attachable(tmp_path_factory.mktemp("mock"), "--api-key", KEY) as mock:
        yield mock.url


def refused(cwd, *args, key=KEY):
    run = soak(cwd, *args, env=clean_env(VLLM_API_KEY=key))
    assert (run.status, run.folder.exists()) == (2, False), run.output
    assert key not in run.output
    (message,) = [line for line in run.output.splitlines() if line.startswith("Error: ")]
    return message


def test_a_wrong_key(tmp_path, url):
    assert "refuses the API key" in refused(tmp_path, "--url", url, key="sk-another-key")


@slow
def test_a_wrong_model(tmp_path, url):
    assert "Did you mean 'mock'?" in refused(tmp_path, "--url", url, "--model", "mok")


@slow
def test_a_wrong_base_path(tmp_path, url):
    assert "base path" in refused(tmp_path, "--url", f"{url}/team")


@slow
def test_a_url_where_nothing_listens(tmp_path):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        message = refused(tmp_path, "--url", f"http://127.0.0.1:{held.getsockname()[1]}")
    assert "No server answers" in message


def test_a_server_port_in_use(tmp_path, url):
    command = mock_command("--port", url.rpartition(":")[2])
    assert "is in use" in refused(tmp_path, "--url", url, "--", *command)


@slow
def test_a_launch_script_whose_url_already_has_a_server(tmp_path, url):
    assert "already answers" in refused(tmp_path, "--url", url, "--", "sleep", "100")


@slow
def test_an_unknown_command(tmp_path):
    assert "Can't run vlm" in refused(tmp_path, "--", "vlm", "--port", "{port}")


@slow
def test_a_long_wait_says_once_what_it_is_due_to(tmp_path):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
        run = soak(tmp_path, "--url", url, "--startup-timeout", "7s")
    (line,) = [line for line in run.output.splitlines() if f"Still waiting for {url}" in line]
    assert (run.status, "refused" in line) == (2, True), run.output
