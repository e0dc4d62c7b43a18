"""Waits for a server to finish starting, and explains why if it never does."""

from math import inf

import anyio

from chaos.config.endpoint import KEY_VARIABLES
from chaos.config.settings import Settings
from chaos.monitors.log import LogMonitor
from chaos.target.api import Reply, ServerApi
from chaos.target.server import Server
from chaos.util import clock
from chaos.util.durations import format_duration
from chaos.util.errors import UsageError
from chaos.util.terminal import say
from chaos.util.text import shorten

POLL = 0.2
# How long a URL may lead nowhere when nothing says that a server is on its way.
_PATIENCE = 5.0
_STARTED = b"Application startup complete"


class WaitNotice:
    """Says once what a long wait for the server is due to."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._due = clock.now() + _PATIENCE

    def note(self, reply: Reply) -> None:
        if clock.now() > self._due:
            self._due = inf
            say(f"Still waiting for {self._url}, which gives: {shorten(str(reply), 200)}")


async def await_listing(
    settings: Settings, server: Server, api: ServerApi, log: LogMonitor
) -> Reply:
    """The reply of /v1/models, once there is one. Raises UsageError if none will come."""
    timeouts = settings.scenario.timeouts
    began = last_hope = clock.now()
    notice = WaitNotice(api.url)
    while True:
        reply = await api.get("/v1/models")
        if reply.ok or (reply.status == 404 and settings.scenario.client.model):
            if api.has_direct_url and (direct := await api.get("/health")).failure:
                raise UsageError(f"No server answers at --direct-url {api.direct_url} ({direct}).")
            return reply
        raise_if_misconfigured(reply, api.url)
        if server.has_exited or log.tells_of_death:
            raise await start_failure(settings, server, log)
        if server.is_launched:
            expected = _STARTED not in log.tail
        else:
            expected = bool(timeouts.startup or server.tree or log.tail or reply.status)
        last_hope = clock.now() if expected else last_hope
        if clock.now() - last_hope > _PATIENCE:
            hint = "Check the URL. If the server is still starting, pass --startup-timeout 30m."
            if server.is_launched:
                hint = "The server has started, so it listens elsewhere: pass its --url."
            raise UsageError(f"No server answers at {api.url} ({reply}). {hint}")
        if clock.now() - began > timeouts.startup_limit:
            limit = format_duration(timeouts.startup_limit)
            hint = "Raise" if server.is_launched else "Check that it runs, and raise"
            raise UsageError(
                f"The server at {api.url} did not come up in {limit} ({reply}). "
                f"{hint} --startup-timeout if it needs longer."
            )
        # One that we launch has no socket for most of its start.
        if not server.is_launched:
            notice.note(reply)
        await anyio.sleep(POLL)


def raise_if_misconfigured(reply: Reply, url: str) -> None:
    """For replies that no amount of waiting will change."""
    if reply.failure == "tls":
        fix = "Pass --ca-file or --insecure." if "CERTIFICATE" in reply.detail else "Try http://."
        raise UsageError(f"TLS to {url} failed: {reply}. {fix}")
    if reply.status in (401, 403):
        raise UsageError(
            f"{url} refuses the API key, or wants one ({shorten(str(reply), 200)}). Set "
            f"{' or '.join(KEY_VARIABLES)}, or name another variable with --api-key-env."
        )
    if reply.status and 300 <= reply.status < 500 and reply.status not in (408, 429):
        raise UsageError(
            f"{url} answers with {shorten(str(reply), 300)}. Check the URL and its base path, "
            "--model and --extra-body."
        )


async def start_failure(
    settings: Settings, server: Server, log: LogMonitor, when: str = "while starting"
) -> UsageError:
    why = await why_start_failed(server, log, when)
    return UsageError(f"{why}\n{settings.caveat}" if settings.caveat else why)


async def why_start_failed(server: Server, log: LogMonitor, when: str = "while starting") -> str:
    await anyio.sleep(2 * POLL)  # Its last words are still in the pipe.
    status = server.exit_status
    how = "died" if status is None else f"exited with status {status}"
    if cause := log.startup_failure():
        told = f"{cause.type}: {shorten(cause.message, 600)}"
        return f"The server {how} {when}. {told}" + (f"\n{cause.advice}" if cause.advice else "")
    lines = log.tail.decode(errors="replace").strip().splitlines()[-5:]
    last_words = "".join(f"\n  {shorten(line, 300)}" for line in lines)
    return f"The server {how} {when}." + (f" Its last output:{last_words}" if lines else "")
