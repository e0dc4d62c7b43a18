"""Sees a server through its first token, and through every outage until it serves again."""

from collections.abc import Callable

import anyio

from chaos.checks.recovery import ATTEMPTS
from chaos.events import Aftermath, Outage, RecoveryFailed, ServerUp
from chaos.monitors.liveness import sign_in
from chaos.monitors.liveness_state import LivenessState
from chaos.monitors.log import LogMonitor
from chaos.monitors.metrics import sample_metrics
from chaos.monitors.recorder import Recorder, until
from chaos.monitors.stacks import StackSaver
from chaos.run.load_link import LoadLink
from chaos.run.startup import POLL, WaitNotice, raise_if_misconfigured, why_start_failed
from chaos.run.targets import Target
from chaos.target.api import Reply
from chaos.target.processes import title
from chaos.util import clock
from chaos.util.durations import format_duration

# How long a lost server gets to exit, its log to name a cause, and its children to follow.
_EXIT_GRACE, _LOG_GRACE, _ORPHAN_GRACE = 30.0, 4.0, 5.0
_FIRST_TOKEN_TRIES = 3
# Tokens that were on their way when the server was lost arrive within this time.
_LAST_TOKENS = 2.0


class Supervisor:
    def __init__(
        self,
        target: Target,
        recorder: Recorder,
        log: LogMonitor,
        link: LoadLink,
        liveness: LivenessState,
        stacks: StackSaver | None = None,
    ) -> None:
        self._stacks = stacks
        self._server = target.server
        self._api = target.api
        self._recorder = recorder
        self._history = recorder.history
        self._log = log
        self._link = link
        self._liveness = liveness
        self._timeouts = target.settings.scenario.timeouts
        self._process_started: float | None = None

    async def first_token(self) -> bool:
        """False if the server was lost on its first request."""
        began, failures, notice = clock.now(), 0, WaitNotice(self._api.direct_url)
        while not self._history.outage:
            left = began + self._timeouts.startup_limit - clock.now()
            reply = await self._ask_unless(lambda: self._history.outage, max(left, POLL))
            if reply is None:
                break
            if reply.ok:
                await self.note_up()
                return True
            raise_if_misconfigured(reply, self._api.direct_url)
            kind = sign_in(reply)
            failures += kind in ("errors", "refused")
            if failures >= _FIRST_TOKEN_TRIES or left <= POLL:
                self._recorder.sign(kind or "unreachable", f"The first request got: {reply}")
            notice.note(reply)
            await anyio.sleep(POLL)
        await self._take_stock()
        return False

    async def keep_serving(self) -> None:
        """Returns only when it gives up."""
        while True:
            await self._recorder.until(lambda: self._history.outage)
            self._api.is_recovering = True
            await self._take_stock()
            if not await self._recover():
                return
            self._api.is_recovering = False

    async def _take_stock(self) -> None:
        """Lets a lost server react by itself first: a quick restart would hide hanging clients."""
        outage = self._history.outage
        if outage is None or outage.aftermath:
            return
        self._link.set_pace(0)
        # First, while the requests that it hangs on are still there.
        stacks = await self._stacks.save() if self._stacks and "hang" in outage.signs else None
        left_hanging = await self._leaves_clients_hanging()
        waiting = self._link.waiting if left_hanging and self._link.is_current else 0
        await self._await_exit(outage)
        orphans = await self._orphans()
        await self._await_cause(outage)
        self._recorder.record(
            Aftermath(
                clock.now(),
                exit_status=self._server.exit_status,
                clients_waiting=waiting,
                health_says_ok=await self._health_lies(),
                orphans=orphans,
                stacks=stacks,
            )
        )
        self._link.set_pace(0, abandon=True)

    async def _leaves_clients_hanging(self) -> bool:
        """A server that drains its requests before it stops may take its time."""
        while True:
            token_at = self._liveness.token_at
            if await until(lambda: self._link.is_answered, self._timeouts.stall):
                return False
            if self._liveness.token_at - token_at < _LAST_TOKENS:
                return True

    async def _await_exit(self, outage: Outage) -> None:
        patience = min(_EXIT_GRACE, self._timeouts.stall)
        if self._history.router and outage.injected_by and outage.injected_by.orderly:
            patience = self._history.scenario.fleet.drain
        if self._server.is_launched and outage.signs.keys() != {"hang"}:
            await until(lambda: self._server.has_exited, outage.began + patience - clock.now())

    async def _await_cause(self, outage: Outage) -> None:
        if self._server.is_launched and self._server.has_exited:
            await anyio.sleep(POLL)  # Its last words are still in the pipe.
            self._log.end_lifetime()
        elif "log" in self._history.sources.ever_seen:
            await until(lambda: outage.signs.keys() & {"log", "stop"}, _LOG_GRACE)

    async def _orphans(self) -> list[str]:
        tree = self._server.tree
        if tree is None or not self._server.has_exited:
            return []
        await until(lambda: not tree.members(), _ORPHAN_GRACE)
        return [title(process) for process in tree.members()]

    async def _health_lies(self) -> bool:
        """Asked on both sides of the token, since a server may be on its way back."""
        if not (await self._api.get("/health", timeout=2)).ok:
            return False
        reply = await self._api.one_token(timeout=self._timeouts.stall)
        lost = sign_in(reply) in ("errors", "hang")
        return lost and (await self._api.get("/health", timeout=2)).ok

    async def _recover(self) -> bool:
        outage = self._history.outage
        # A restart would turn a broken path to a healthy server into a death.
        may_live = self._server.is_launched and outage and outage.kind is None
        if may_live and await self._await_token(self._timeouts.first_token_limit) is None:
            await self.note_up()
            return True
        for _ in range(ATTEMPTS):
            await self._server.stop()
            if self._server.is_launched:
                await anyio.sleep(POLL)
                self._log.begin_lifetime()
            await self._server.start()
            failure = await self._await_token(self._timeouts.startup_limit)
            if failure is None:
                await self.note_up()
                return True
            self._recorder.record(failure)
        return False

    async def _await_token(self, limit: float) -> RecoveryFailed | None:
        """Why no token came, or None once one has."""
        reply = Reply(failure="timeout", detail="no answer")
        has_started = False
        with anyio.move_on_after(limit):
            while not self._has_failed_to_start():
                if self._server.is_launched and not has_started:
                    status = (await self._api.get("/v1/models")).status
                    has_started = status is not None and status < 500
                    await anyio.sleep(0 if has_started else POLL)
                    continue
                # Asked anew now and then: the connection may lead to a server that was replaced.
                patience = self._timeouts.first_token_limit
                reply = await self._ask_unless(self._has_failed_to_start, patience) or reply
                if reply.ok and not reply.is_aborted:
                    return None
                await anyio.sleep(POLL)
            when = "on its first request after a restart" if has_started else "while starting"
            reason = await why_start_failed(self._server, self._log, when)
            return RecoveryFailed(clock.now(), reason, died_serving=has_started)
        return RecoveryFailed(clock.now(), f"No token came in {format_duration(limit)} ({reply}).")

    def _has_failed_to_start(self) -> bool:
        return self._server.is_launched and (self._server.has_exited or self._log.tells_of_death)

    async def _ask_unless(self, is_lost: Callable[[], object], timeout: float) -> Reply | None:
        replies = []

        async def ask() -> None:
            replies.append(await self._api.one_token(timeout))

        async with anyio.create_task_group() as group:
            group.start_soon(ask)
            await until(lambda: replies or is_lost())
            group.cancel_scope.cancel()
        return replies[0] if replies else None

    async def note_up(self) -> None:
        self._server.note_up()
        sample, before = await sample_metrics(self._api), self._process_started
        self._process_started = sample.started if sample else None
        same = before == self._process_started if before and self._process_started else None
        self._liveness.token_at = clock.now()
        self._recorder.record(ServerUp(clock.now(), same))
