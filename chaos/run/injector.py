"""Fires scheduled faults, and undoes them on every way out."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import count, islice
from math import inf
from random import Random

import anyio

from chaos.events import FaultEnded, FaultFired, Resumed, TesterError
from chaos.faults import FaultContext, MissedError, ScheduledFault
from chaos.faults.schedule import MAX_WAIT_AT_END, Due, scheduled_fault
from chaos.monitors.liveness_state import LivenessState
from chaos.monitors.recorder import Recorder, until
from chaos.run.run_clock import RunClock
from chaos.scenario import FaultChoice
from chaos.util import clock
from chaos.util.plugins import describe

# A server that has just come back gets this much load before the next fault.
_BREATHER = 1.0
_LOAD_WAIT = 15.0
_HEAL_LIMIT = 90.0
# A fault that is this late is stuck. `pause-wait` may take ten minutes.
_MAX_OVERDUE = 900.0
_SLOW_POLL = clock.TICK
Wait = Callable[[], Awaitable[object]]


class Injector:
    def __init__(
        self, reach: FaultContext, recorder: Recorder, run_clock: RunClock, liveness: LivenessState
    ) -> None:
        self.reach = reach
        self._recorder = recorder
        self._history = recorder.history
        self._run_clock = run_clock
        self._liveness = liveness
        self._numbers = count(self._recorder.state.last_fault + 1)
        self._active = 0
        self._is_held = False
        self._next: Due | None = None
        # From the start, since a run may be resumed when its time is already up.
        self._is_following = True
        # How many of the faults that have fired the run is to wait for.
        self._unfinished = 0
        # By the run's clock: when the faults of the schedule that have fired are to be over.
        self._free_at = 0.0

    @property
    def upcoming(self) -> Due | None:
        return self._next

    @property
    def is_about_to_fire(self) -> bool:
        """A fault that was given one time is late, and only a moment's wait is in its way."""
        due = self._next
        if due is None or due.repeats or self._active:
            return False
        return self._can_strike() and self._run_clock.elapsed >= due.at

    @property
    def is_catching_up(self) -> bool:
        """The time is up, and faults have yet to fire or to finish."""
        to_go = self._free_at - self._run_clock.elapsed
        is_soon_free = not self._active or -_MAX_OVERDUE < to_go < MAX_WAIT_AT_END
        has_work = self._is_following or self._unfinished > 0
        return has_work and self._is_time_up() and is_soon_free and self._can_strike()

    @property
    def awaits_a_restart(self) -> bool:
        """The run must not end before a server that a fault took down is back."""
        return any(fault.lethal for fault in self._history.faults.open)

    async def follow(self, schedule: Iterator[Due]) -> None:
        async def fire_whole(fault: ScheduledFault, place: int) -> None:
            await self._fire(fault, place)
            self._unfinished -= 1

        duration = self._history.scenario.duration or inf
        async with anyio.create_task_group() as group:
            # A resumed run goes on from the first fault that was not seen through.
            for place, due in islice(enumerate(schedule), self._recorder.state.next_place, None):
                self._next = due
                await self._await_turn(due)
                self._next = None
                if not self._is_left_out(due):
                    self._active += 1
                    self._free_at = max(self._free_at, self._run_clock.elapsed + due.lasts)
                    fault, now = scheduled_fault(due.choice), self._run_clock.elapsed
                    fault.ends_with_the_run = due.ends_with_the_run(now, duration)
                    if fault.ends_with_the_run:
                        group.start_soon(self._fire, fault, place)
                    else:
                        self._unfinished += 1
                        group.start_soon(fire_whole, fault, place)
                await anyio.lowlevel.checkpoint()
            self._is_following = False

    async def serve_buttons(self, asked: deque[str], choices: Mapping[str, FaultChoice]) -> None:
        async with anyio.create_task_group() as group:
            while await until(lambda: asked, poll=_SLOW_POLL):
                if choice := choices.get(asked.popleft()):
                    await self._await_turn(Due(0, choice))
                    self._active += 1
                    group.start_soon(self._fire, scheduled_fault(choice))

    async def fire_now(self, choice: FaultChoice) -> None:
        self._active += 1
        await self._fire(scheduled_fault(choice))

    async def fire(self, fault: ScheduledFault, place: int | None, wear_off: Wait | None) -> bool:
        """Sees it through. False if it missed. It still counts as active during `wear_off`."""
        self._active += 1
        return await self._see_through(fault, place, wear_off)

    @asynccontextmanager
    async def holding_fire(self) -> AsyncIterator[None]:
        """Waits for the faults that are active, and lets no other begin."""
        self._is_held = True
        try:
            await until(lambda: not self._active)
            yield
        finally:
            self._is_held = False

    async def _await_turn(self, due: Due) -> None:
        history = self._history

        def may_fire() -> bool:
            rested = history.is_serving and clock.now() > (history.up_since or 0) + _BREATHER
            dying = any(fault.lethal for fault in history.faults.open)
            free = (due.choice.overlap or not self._active) and not self._is_held
            return self._run_clock.elapsed >= due.at and rested and free and not dying

        await until(lambda: self._run_clock.elapsed >= due.at - _SLOW_POLL, poll=_SLOW_POLL)
        while True:
            await until(lambda: may_fire() or self._is_left_out(due))
            if self._is_left_out(due):
                return
            if due.is_relative and (due.is_lethal or self._is_idle_stage()):
                await until(self._is_under_load, _LOAD_WAIT)
            if await self.gives_a_token() and may_fire():
                return

    def _can_strike(self) -> bool:
        return self._history.is_serving

    def _is_time_up(self) -> bool:
        return self._run_clock.elapsed >= (self._history.scenario.duration or inf)

    def _is_left_out(self, due: Due) -> bool:
        return due.repeats and (self._run_clock.elapsed >= due.expires or self._is_time_up())

    def _is_idle_stage(self) -> bool:
        return self._history.scenario.stage_kind_at(self._run_clock.elapsed) == "idle"

    def _is_under_load(self) -> bool:
        """A restart costs minutes, and striking a server that has nothing to lose shows little."""
        is_busy = self._liveness.in_flight and self._recorder.state.served
        return bool(is_busy) and not self._is_idle_stage()

    async def gives_a_token(self) -> bool:
        """A fault that struck a hung server would take the blame for the hang."""
        if self._active:
            return True
        history, liveness = self._history, self._liveness
        liveness.wanted_after = clock.now()
        with self._run_clock.paused():
            await until(lambda: history.outage or not liveness.is_token_wanted)
        return history.is_serving

    async def _fire(self, fault: ScheduledFault, place: int | None = None) -> None:
        await self._see_through(fault, place)

    async def _see_through(
        self, fault: ScheduledFault, place: int | None, wear_off: Wait | None = None
    ) -> bool:
        number, lifetime = next(self._numbers), self._history.lifetime
        reach = replace(self.reach, rng=Random(f"{self._history.scenario.seed}/firing/{number}"))
        traits = fault.lethal, fault.orderly, list(fault.excuses)
        self._recorder.record(
            FaultFired(clock.now(), number, fault.name, *traits, place, fault.aim(reach))
        )
        detail, took_effect = "The run ended first.", False
        has_lasted = is_cut_short = False
        try:
            detail, took_effect = await fault.inject(reach), True
            await self._let_it_work(fault, reach, lifetime)
            has_lasted = True
            if wear_off:
                await self._heal(fault, reach)
                await wear_off()
        except anyio.get_cancelled_exc_class():
            is_due = fault.ends_with_the_run and self._is_time_up()
            is_cut_short = not (has_lasted or (took_effect and (fault.lethal or is_due)))
            raise
        except MissedError as missed:
            detail, took_effect = str(missed), False
        except Exception as error:
            detail, took_effect = describe(error), False
            self._recorder.record(TesterError(clock.now(), f"fault {fault.name}", detail))
        finally:
            await self._heal(fault, reach)
            ended = FaultEnded(clock.now(), number, fault.name, detail, took_effect, is_cut_short)
            self._recorder.record(ended)
            self._active -= 1
        if took_effect and not fault.lethal:
            await self._time_the_next_token(fault.name)
        return took_effect

    async def _time_the_next_token(self, fault: str) -> None:
        history, liveness = self._history, self._liveness
        healed_at = liveness.wanted_after = clock.now()
        await until(lambda: history.outage or liveness.token_at > healed_at)
        if history.is_serving:
            self._recorder.record(Resumed(clock.now(), fault, liveness.token_at - healed_at))

    async def _let_it_work(self, fault: ScheduledFault, reach: FaultContext, lifetime: int) -> None:
        """`lifetime` is the one that it struck, which a slow `inject` may outlast."""
        history, lasts = self._history, fault.choice.lasts or fault.lasts
        if not fault.lethal:
            await fault.hold(reach, lasts)
            return
        if fault.survivable:
            if not await until(lambda: history.outage, lasts):
                return
            await self._heal(fault, reach)
            lasts = 0
        with self._run_clock.paused():
            timeouts = history.scenario.timeouts
            patience = timeouts.first_token_limit + timeouts.stall
            if not await until(lambda: history.outage or history.lifetime != lifetime, patience):
                raise MissedError("The server went on serving.")
            if lasts:
                # The server may be unable to return before the fault is undone.
                await anyio.sleep(lasts)
                await self._heal(fault, reach)
            await until(lambda: history.is_serving)

    async def _heal(self, fault: ScheduledFault, reach: FaultContext) -> None:
        if fault.is_healed:
            return
        fault.is_healed = True
        try:
            with anyio.fail_after(_HEAL_LIMIT, shield=True):
                await fault.heal(reach)
        except Exception as error:
            part = f"undoing of {fault.name}"
            self._recorder.record(TesterError(clock.now(), part, describe(error)))
