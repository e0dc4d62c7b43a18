import socket
import ssl
import time

import pytest
import trustme

from tests.load.peer import DONE, HEAD, TOKEN, ask, event, plan_for, serving, symptoms

CUT = "requests:connection-cut:completions"


def answer_once(peer):
    return peer.accept().answer()


def test_requests_share_a_connection(driver):
    def script(peer):
        line = peer.accept()
        return [line.answer()[1]["seed"] for _ in range(3)]

    with serving(script) as peer:
        result = driver.run(plan_for(peer.url), [ask(seed=n) for n in range(3)])
    assert (symptoms(result), peer.result) == (["ok"] * 3, [0, 1, 2])


@pytest.mark.parametrize(("answers", "symptom"), [(True, "ok"), (False, CUT)])
def test_a_reused_connection_that_closes_at_once_is_retried_once(driver, answers, symptom):
    def script(peer):
        line = peer.accept()
        line.answer()
        line.socket.recv(1)
        line.socket.close()
        line = peer.accept()
        line.answer() if answers else line.request()
        line.socket.close()

    with serving(script) as peer:
        result = driver.run(plan_for(peer.url), [ask(), ask()])
    assert symptoms(result) == ["ok", symptom]
    assert [attempt.was_retried for attempt in result[0].attempts] == [False, True]


def test_a_request_that_the_server_held_and_then_cut_is_not_retried(driver):
    def script(peer):
        line = peer.accept()
        line.answer()
        line.request()
        time.sleep(3)
        line.socket.close()

    with serving(script) as peer:
        assert symptoms(driver.run(plan_for(peer.url), [ask(), ask()])) == ["ok", CUT]


@pytest.mark.parametrize("status", [400, 500])
def test_a_connection_that_closes_late_after_an_error_is_retried(driver, status):
    def script(peer):
        line = peer.accept()
        line.answer(b"HTTP/1.1 %d Error\r\ncontent-length: 0\r\n\r\n" % status)
        line.request()
        # As uvicorn does while it logs the exception.
        time.sleep(0.5)
        line.socket.close()
        peer.accept().answer()

    with serving(script) as peer:
        batch, _ = driver.run(plan_for(peer.url), [ask(), ask()])
    ends = [(attempt.status, attempt.was_retried) for attempt in batch.attempts]
    assert ends == [(status, False), (200, True)]


def test_a_reply_that_began_is_not_retried(driver):
    def script(peer):
        line = peer.accept()
        line.answer()
        line.answer(HEAD + TOKEN)
        line.socket.close()

    with serving(script) as peer:
        assert symptoms(driver.run(plan_for(peer.url), [ask(), ask()])) == ["ok", CUT]


def test_base_path_headers_and_extra_body_are_sent(driver):
    headers = {"authorization": "Bearer sesame", "X-Team": "a", "x-kept": "1"}
    with serving(answer_once) as peer:
        plan = plan_for(
            f"{peer.url}/gate way/é",
            endpoint={"headers": headers},
            extra_body={"priority": 3, "stream": False},
        )
        driver.run(plan, [ask(headers={"x-team": "b"}, stop="\ud800", top_k=2**70)])
    head, body = peer.result
    first, *lines = head.split("\r\n")
    assert first == "POST /gate%20way/%C3%A9/v1/completions HTTP/1.1"
    sent = {f"host: 127.0.0.1:{peer.port}", "authorization: Bearer sesame", "x-kept: 1"}
    assert sent < set(lines)
    assert [line for line in lines if line.lower().startswith("x-team")] == ["x-team: b"]
    assert body == {"model": "mock", "priority": 3, **ask(stop="\ud800", top_k=2**70).body}


def test_ipv6(driver):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("no IPv6 loopback")
    with serving(answer_once, host="::1") as peer:
        assert symptoms(driver.run(plan_for(peer.url), [ask()])) == ["ok"]
    assert f"host: [::1]:{peer.port}\r\n" in peer.result[0]


@pytest.mark.parametrize(
    ("reply", "symptom"),
    [
        (b"HTTP/1.1 200 OK\r\n\r\n" + event("stop") + DONE, "ok"),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 OK\r\n\r\n" + event("stop") + DONE, "ok"),
        (b"HTTP/1.1 200 OK\r\n\r\n" + event(), "done-marker:truncated:completions"),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 999\r\n\r\n" + event(), CUT),
        (b"HTTP/1.1 502 Bad Gateway\r\n\r\n<html>", "requests:gateway-502"),
        (b"HTTP/1.1 429 Slow\r\ncontent-length: 0\r\n\r\n", "shed"),
        (b"SSH-2.0-OpenSSH\r\n", CUT),
        (b"", CUT),
    ],
    ids=range(8),
)
def test_replies_that_end_with_the_connection(driver, reply, symptom):
    def script(peer):
        line = peer.accept()
        line.answer(reply)
        line.socket.close()

    with serving(script) as peer:
        assert symptoms(driver.run(plan_for(peer.url), [ask()])) == [symptom]


def test_a_connection_that_may_not_be_reused_is_closed_in_good_order(driver):
    def script(peer):
        line = peer.accept()
        line.answer(b"HTTP/1.1 429 Slow\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
        return line.ending()

    with serving(script) as peer:
        driver.run(plan_for(peer.url), [ask()])
    assert peer.result == "fin"


def test_a_closed_port_is_a_refusal(driver):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = driver.run(plan_for(f"http://localhost:{unused.getsockname()[1]}"), [ask()])
    assert symptoms(result) == ["requests:connection-refused"]


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    authority, file = trustme.CA(), tmp_path_factory.mktemp("tls") / "ca.pem"
    authority.cert_pem.write_to_path(file)

    def context_for(name):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(context)
        return context

    return str(file), context_for


@pytest.mark.parametrize(("name", "insecure"), [("127.0.0.1", False), ("other.test", True)])
def test_tls(driver, authority, name, insecure):
    def script(peer):
        line = peer.accept()
        line.answer()
        line.answer(HEAD + TOKEN)
        return line.ending()

    endpoint = {"insecure": True} if insecure else {"ca_file": authority[0]}
    with serving(script, tls=authority[1](name)) as peer:
        plan = plan_for(peer.url, endpoint=endpoint)
        result = driver.run(plan, [ask(), ask("fin", "first-token")])
    assert (symptoms(result), peer.result) == (["ok", "planted"], "fin")


@pytest.mark.parametrize(("name", "trusted"), [("127.0.0.1", False), ("other.test", True)])
def test_a_bad_certificate_gets_no_request(driver, authority, name, trusted):
    def script(peer):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            peer.accept()

    with serving(script, tls=authority[1](name)) as peer:
        plan = plan_for(peer.url, endpoint={"ca_file": authority[0] if trusted else None})
        [attempt] = driver.run(plan, [ask()])[0].attempts
    assert attempt.end == "unreachable"
    assert "CERTIFICATE_VERIFY_FAILED" in attempt.detail


@pytest.mark.parametrize("secure", [False, True])
def test_a_refusal_during_the_upload_is_read(driver, authority, secure):
    def script(peer):
        line = peer.accept()
        line.head()
        line.send(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n")
        line.socket.close()

    with serving(script, tls=authority[1]("127.0.0.1") if secure else None) as peer:
        plan = plan_for(peer.url, endpoint={"ca_file": authority[0]})
        [attempt] = driver.run(plan, [ask(prompt="a" * 12_000_000)])[0].attempts
    assert (attempt.status, attempt.end) == (413, "complete")


def test_a_first_token_time_holds_the_servers_handshake_and_not_our_lookup(driver, authority):
    pause, tls = 0.1, authority[1]("127.0.0.1")
    tls.sni_callback = lambda *_: time.sleep(pause)
    with serving(lambda peer: peer.accept().answer(HEAD + TOKEN), tls=tls) as peer:
        plan = plan_for(peer.url, endpoint={"ca_file": authority[0]})
        batch, _ = driver.run_with_slow_lookup(plan, [ask("rst", "first-token")], pause)
    [attempt] = batch.attempts
    assert pause <= batch.first_token.seconds <= attempt.last_progress - attempt.started - pause / 2
