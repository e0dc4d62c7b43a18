"""Pause and sleep. They share the scheduler's one switch, so overlapping ones end together."""

from typing import ClassVar, Literal

import anyio

from chaos.checks import operator_actions as kinds
from chaos.events import Harm
from chaos.faults.base import MissedError
from chaos.faults.context import FaultContext
from chaos.faults.controls import (
    IS_PAUSED,
    IS_SLEEPING,
    PAUSE,
    RESUME,
    SLEEP,
    WAKE_UP,
    Suspension,
)
from chaos.faults.operator import (
    UNDO_LIMIT,
    OperatorFault,
    UndoError,
    entrust,
    is_loss_certain,
    is_lost,
    send_undoing,
)
from chaos.faults.own_streams import own_streams
from chaos.protocol.request import mapping, sequence
from chaos.scenario import Duration, FaultChoice
from chaos.state.symptoms import tells_of_pause
from chaos.target.api import Reply
from chaos.target.guardian import Post

Mode = Literal["abort", "wait", "keep"]
_POLL = 0.05
# Another API server may still be counting the tokens that were made before the pause.
_COUNTER_LAG = 2.0


def _was_served(reply: Reply) -> bool:
    """A request that another fault aborts as it waits gets status 200 too."""
    choices = sequence(reply.json().get("choices"))
    return reply.ok and all(mapping(one).get("finish_reason") != "abort" for one in choices)


def _undoing(undo: Post, standing: list[Suspension]) -> list[Post]:
    """The guardian does its newest duty first, which must not /resume a model that sleeps."""
    must_wake = undo.path != WAKE_UP and any(one.undo.path == WAKE_UP for one in standing)
    return [Post(WAKE_UP), undo] if must_wake else [undo]


class Suspend(OperatorFault):
    """Its `routes` are the action and its undoing."""

    mode: Mode
    state: ClassVar[str]
    runs_meanwhile: ClassVar = kinds.RUNS_WHILE_PAUSED
    lasts = Duration(5)
    _own: Suspension | None = None
    _is_confirmed = False

    def __init__(self, choice: FaultChoice) -> None:
        super().__init__(choice)
        aborts: tuple[Harm, ...] = ("abort",) if self.mode == "abort" else ()
        # Whether a new request waits or is turned away differs by release.
        self.excuses = ("stall", "paused", *aborts)

    @property
    def query(self) -> str:
        return f"mode={self.mode}"

    async def inject(self, reach: FaultContext) -> str:
        action = Post(f"{self.routes[0]}?{self.query}")
        async with own_streams(reach, wanted=self.mode == "abort") as streams:
            self._is_confirmed = await self._suspend(reach, action)
            if self._is_confirmed:
                await self.require_aborted(reach, streams, action.path)
        if self._is_confirmed and await reach.api.says(self.state) is False:
            evidence = f"{self.state} says false after POST {action.path}."
            self.report(reach, kinds.WRONG_STATE, action.path, evidence)
        return f"POST {action.path}"

    async def _suspend(self, reach: FaultContext, action: Post) -> bool:
        others, undo = reach.controls.suspensions, Post(self.routes[1])
        while others and all(other.has_lasted for other in others):  # noqa: ASYNC110
            await anyio.sleep(_POLL)
        async with reach.controls.resuming:
            # A sleep that is still under way would begin after its undoing. Repeating it waits.
            withdraw = entrust(reach, action, *_undoing(undo, others))
            own = self._own = Suspension(action, undo, self.state, withdraw)
            others.append(own)
            for one in others:
                one.is_alone = len(others) == 1
        try:
            reply = await self.call(reach, action)
        except MissedError:
            others.remove(own)
            own.withdraw()
            self._own = None
            raise
        if reply.status:
            own.withdraw, own.is_answered = entrust(reach, *_undoing(undo, others)), True
            withdraw()
        return reply.ok

    async def hold(self, reach: FaultContext, seconds: float) -> None:
        assert self._own is not None
        if self._is_confirmed:
            async with anyio.create_task_group() as group:
                group.start_soon(self._try_a_request, reach, self._own, seconds)
                await self._watch_the_counter(reach, self._own, seconds)
        await self.outlast_the_others(reach, self._own)

    async def outlast_the_others(self, reach: FaultContext, own: Suspension) -> None:
        """Its excuses must hold until the server is really resumed."""
        own.has_lasted = True
        while not all(one.has_lasted for one in reach.controls.suspensions):  # noqa: ASYNC110
            await anyio.sleep(_POLL)

    async def _try_a_request(self, reach: FaultContext, own: Suspension, seconds: float) -> None:
        reply, path = await reach.api.one_token(timeout=seconds), own.action.path
        if _was_served(reply):
            evidence = f"A new request was answered after POST {path}."
            self.report(reach, self.runs_meanwhile, path, evidence)
        elif self.mode == "keep" and own.is_alone and tells_of_pause(reply.error):
            evidence = f"After POST {path}, a new request got: {reply}"
            self.report(reach, kinds.NOT_QUEUED, path, evidence)

    async def _watch_the_counter(
        self, reach: FaultContext, own: Suspension, seconds: float
    ) -> None:
        counts = []
        for wait in (min(seconds, _COUNTER_LAG), max(0.0, seconds - _COUNTER_LAG)):
            await anyio.sleep(wait)
            counts.append(await reach.controls.generated_tokens() if wait else None)
        before, after = counts
        # A second pause with mode=wait lets the requests that the first one kept run to their end.
        if before is not None and after is not None and after > before and own.is_alone:
            evidence = f"/metrics counted {after - before:.0f} tokens after POST {own.action.path}."
            self.report(reach, self.runs_meanwhile, own.action.path, evidence)

    async def heal(self, reach: FaultContext) -> None:
        if self._own is None:
            return
        self._own.has_lasted, standing = True, reach.controls.suspensions
        async with reach.controls.resuming:
            if standing and all(one.has_lasted for one in standing):
                try:
                    await self._undo_all(reach, standing)
                finally:
                    standing.clear()

    async def _undo_all(self, reach: FaultContext, standing: list[Suspension]) -> None:
        api = reach.api
        for one in standing:
            if not one.is_answered:
                await api.operate(one.action.path, {}, UNDO_LIMIT)
        # Waking comes first, since /resume would run a model that is not on the GPU.
        undos = sorted(
            {(one.undo.path, one.state) for one in standing}, key=lambda u: u[0] != WAKE_UP
        )
        for path, state in undos:
            reply = await send_undoing(reach, Post(path), UNDO_LIMIT)
            if reply.ok and await api.says(state) is not True:
                continue
            if await is_lost(reach):
                if is_loss_certain(reach):
                    break
                return  # The guardian tries again when the run ends.
            self.require_success(reach, Post(path), reply)
            if reply.ok:
                self.report(reach, kinds.WRONG_STATE, path, f"{state} says true after POST {path}.")
            raise UndoError(f"POST {path} did not bring the server back ({reply}).")
        for one in standing:
            one.withdraw()


class Pause(Suspend):
    routes = (PAUSE, RESUME)
    state = IS_PAUSED


class PauseAbort(Pause):
    name = "pause-abort"
    summary = "Pause generation and abort every open request, then resume."
    mode = "abort"


class PauseWait(Pause):
    name = "pause-wait"
    summary = "Pause generation once the running requests have finished, then resume."
    mode = "wait"

    class Options(Pause.Options, frozen=True):
        # It answers only when the longest request has finished.
        timeout: Duration = Duration(600)


class PauseKeep(Pause):
    name = "pause-keep"
    summary = "Pause generation and keep every request, then resume."
    mode = "keep"


class Sleep(Suspend):
    name = "sleep"
    summary = "Put the engine to sleep, which frees its GPU memory, then wake it."
    routes: ClassVar[tuple[str, ...]] = (SLEEP, WAKE_UP)
    state = IS_SLEEPING
    runs_meanwhile = kinds.RUNS_WHILE_ASLEEP

    class Options(Suspend.Options, frozen=True):
        mode: Mode = "abort"
        # Level 2 throws the weights away, and waking does not bring them back.
        level: Literal[0, 1] = 1

    @property
    def mode(self) -> Mode:  # type: ignore[override]
        mode: Mode = self.options.mode
        return mode

    @property
    def query(self) -> str:
        return f"level={self.options.level}&mode={self.mode}"


class ResumeWhileAsleep(Sleep):
    name = "resume-while-asleep"
    summary = "Send /resume to a sleeping engine, as a second tool might, then wake it."
    routes = (SLEEP, WAKE_UP, RESUME)
    may_kill = True

    async def hold(self, reach: FaultContext, seconds: float) -> None:
        api, own = reach.api, self._own
        assert own is not None
        async with reach.controls.resuming:
            if own.is_alone and self._is_confirmed:
                # It may refuse, wake up, or go on sleeping.
                await api.operate(RESUME, {}, self.options.timeout)
                is_asleep = await api.says(IS_SLEEPING)
                reply = await api.one_token(seconds)
                if _was_served(reply) and is_asleep and await api.says(IS_SLEEPING):
                    evidence = f"After POST {RESUME} it answered, while {IS_SLEEPING} said true."
                    self.report(reach, kinds.RUNS_WHILE_ASLEEP, RESUME, evidence)
        await self.outlast_the_others(reach, own)
        if not own.is_alone:
            raise MissedError("It sent no /resume, since that would have ended another pause.")
