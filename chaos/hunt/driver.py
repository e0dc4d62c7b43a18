"""One round of a hunt: traces against one server, by turns alone and beside ordinary load."""

import json
from collections.abc import Iterable
from random import Random

import anyio

from chaos import wire
from chaos.core.recorded_request import RecordedRequest
from chaos.hunt.traces import Sizes, Trace, TraceMaker
from chaos.monitors.idle_probe import IdleProbe
from chaos.monitors.recorder import until
from chaos.monitors.resources import parse_cache_tokens
from chaos.run.driver import Driver, RunEnd
from chaos.run.fatal_inputs import FatalInputFinder
from chaos.run.load_phases import come_to_rest, start_load, wind_down
from chaos.run.planning import Planned
from chaos.run.target_run import TargetRun
from chaos.scenario import FaultChoice
from chaos.target.serve_command import given_options
from chaos.workloads.scheduler import Scheduler

# A leak's bundle holds the 10 s before the server failed to come to rest.
_TURN_SECONDS = 8.0
_POLL = 0.2


class HuntDriver(Driver):
    def __init__(self, run: TargetRun, fatal_edges: Iterable[str]) -> None:
        super().__init__(run)
        self.traces = 0
        self._scenario = run.settings.scenario
        # Each costs several restarts to find again.
        run.recorder.state.fatal_edges += tuple(fatal_edges)

    async def drive(self) -> RunEnd:
        run = self.run
        planned = await run.target.plan(run.reach)
        maker = await self._trace_maker(planned)
        idle = await start_load(run, planned)
        finder = FatalInputFinder(planned.plan, run)
        self.has_begun = True
        run.clock.start()
        # By the number of users. Theirs can take long to finish, and must not crowd the traces out.
        spent = dict.fromkeys((0, self._users(planned)) if maker else (self._users(planned),), 0.0)
        duration = self._scenario.duration or 0
        longest = min(_TURN_SECONDS, duration / len(spent))
        # However short the round, each has one turn.
        while not (self._is_over() and all(spent.values())):
            users, began = min(spent, key=spent.__getitem__), run.clock.elapsed
            ends_at = min(began + longest, duration) if spent[users] else began + longest
            await self._take_turn(users, ends_at, maker, finder)
            await self._rest(maker, idle)
            spent[users] += run.clock.elapsed - began
        run.clock.stop()
        return await wind_down(run, idle, planned.selection.drops_requests)

    def _limit(self, option: str) -> int:
        """0 unless the server's command gives it."""
        value = given_options(self.run.settings.command).get(option, "")
        return int(value) if value.isdecimal() else 0

    def _users(self, planned: Planned) -> int:
        """They leave room in the batch for the traces."""
        batch = self._limit("max-num-seqs")
        return min(planned.plan.users, max(2, batch // 2)) if batch else planned.plan.users

    async def _trace_maker(self, planned: Planned) -> TraceMaker | None:
        """None for a server that takes no prompt of token ids."""
        if all(choice.name != Scheduler.name for choice in planned.selection.workloads):
            return None
        profile = planned.plan.profile
        cache = parse_cache_tokens((await self.run.target.api.get("/metrics")).body)
        step, batch = self._limit("max-num-batched-tokens"), self._limit("max-num-seqs")
        sizes = Sizes(profile.block_size, cache, step, batch)
        return TraceMaker(
            Random(self._scenario.seed), profile, sizes, planned.selection.scheduled_faults
        )

    async def _take_turn(
        self, users: int, ends_at: float, maker: TraceMaker | None, finder: FatalInputFinder
    ) -> None:
        run = self.run
        while run.clock.elapsed < ends_at:
            with run.clock.paused():
                await until(lambda: run.history.is_serving)
                if finder.has_work:
                    await finder.examine()
            run.link.set_pace(users)
            await (self._try_a_trace(maker) if maker else anyio.sleep(_POLL))

    async def _rest(self, maker: TraceMaker | None, idle: IdleProbe) -> None:
        """Traces go on while the users finish, so that no time is lost on their longest answer."""
        run = self.run
        run.link.set_pace(0)
        while maker and run.history.is_serving and not (run.link.is_drained or self._is_over()):
            await self._try_a_trace(maker)
        await come_to_rest(run, idle, with_drops=False)

    async def _try_a_trace(self, maker: TraceMaker) -> None:
        trace, limit = maker.new(), 2 * self._scenario.timeouts.first_token_limit
        self.traces += 1
        async with anyio.create_task_group() as group:
            if trace.action:
                group.start_soon(self._fire, *trace.action)
            await self.run.link.ask(self._as_question(trace), limit)

    def _as_question(self, trace: Trace) -> wire.Resend:
        def name_of(place: int) -> str:
            return f"{self._scenario.seed}-trace-{self.traces}.{place}-0"

        question, model = wire.Resend(0, []), self.run.target.api.model
        for place, send in enumerate(trace.sends):
            request, name = send.request, name_of(place)
            body = json.dumps({"model": model, **self._scenario.client.extra_body, **request.body})
            recorded = RecordedRequest(name, Scheduler.name, request.path, body, 0.0)
            recorded.socket_fault = send.disconnect
            recorded.invites_refusal = request.invites_refusal
            question.requests.append(recorded)
            if send.after:
                question.cues[name] = wire.Cue(name_of(send.after[0]), send.after[1])
        return question

    async def _fire(self, delay: float, action: FaultChoice) -> None:
        await anyio.sleep(delay)
        if self.run.history.is_serving:
            await self.run.injector.fire_now(action)

    def _is_over(self) -> bool:
        return self.run.clock.elapsed >= (self._scenario.duration or 0)
