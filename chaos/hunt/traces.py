"""Short traces of requests, disconnects and actions, aimed at a scheduler's busiest moments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

from chaos.core.recorded_request import Act, SocketFaultSpec
from chaos.scenario import FaultChoice
from chaos.wire import Profile
from chaos.workloads import Request, option_mix

# Larger moments would take too long to reach in every trace.
_MAX_BATCH, _MAX_TOKENS = 64, 4096
_SECOND_MOMENT_SHARE = 0.5
_ACTION_SHARE, _MEAN_ACTION_DELAY = 0.15, 0.3
_ACTS: tuple[Act, ...] = ("rst", "rst", "fin")
# More tokens than any request gets.
_END = 10**9


class Sizes(NamedTuple):
    """The server's limits, in tokens but for the batch. 0 where one is not known."""

    block: int
    cache: int
    step: int
    batch: int


@dataclass(frozen=True)
class TimedRequest:
    request: Request
    # It goes out when the trace's request at that place has got so many tokens, or has ended.
    after: tuple[int, int] | None = None
    disconnect: SocketFaultSpec | None = None
    # How many tokens it has by the time that the trace's `aim` begins to count.
    lead: int = 0


@dataclass
class Trace:
    sends: list[TimedRequest]
    # The number of tokens after which its first requests reach the moment.
    aim: int
    # With its delay in seconds.
    action: tuple[float, FaultChoice] | None = None


class TraceMaker:
    def __init__(
        self, rng: Random, profile: Profile, sizes: Sizes, actions: Sequence[FaultChoice]
    ) -> None:
        self._rng = rng
        self._profile = profile
        self._sizes = sizes
        self._actions = actions
        self._block = sizes.block or 16
        self._longest = min(profile.context_length, _MAX_TOKENS)
        self._prompts: list[list[int]] = []
        within_reach = {
            self._mixed_batch: True,
            self._shared_prefix: True,
            self._full_batch: 0 < sizes.batch <= _MAX_BATCH,
            self._full_step: 0 < sizes.step < self._longest // 2,
            self._full_cache: 0 < sizes.cache <= _MAX_TOKENS,
            self._full_context: profile.context_length <= _MAX_TOKENS,
        }
        self._moments = [moment for moment, is_near in within_reach.items() if is_near]

    def new(self) -> Trace:
        """A step costs about the same however full it is, so many have a second moment too."""
        rng = self._rng
        trace = self._around_a_moment()
        if rng.random() < _SECOND_MOMENT_SHARE:
            shift, start = len(trace.sends), rng.choice((None, (0, trace.aim)))
            for send in self._around_a_moment().sends:
                after = (send.after[0] + shift, send.after[1]) if send.after else start
                trace.sends.append(replace(send, after=after))
        if self._actions and rng.random() < _ACTION_SHARE:
            trace.action = rng.expovariate(1 / _MEAN_ACTION_DELAY), rng.choice(self._actions)
        return trace

    def _around_a_moment(self) -> Trace:
        rng = self._rng
        trace = rng.choice(self._moments)()
        for _ in range(rng.randint(0, 4)):
            rng.choice((self._add_disconnect, self._add_arrival))(trace)
        return trace

    def _mixed_batch(self) -> Trace:
        """Neighbours with other options, which finish in the same step or the next."""
        aim = self._rng.randint(2, 12)
        count = self._rng.randint(2, 10)
        return Trace([self._send(self._short(), self._near(aim)) for _ in range(count)], aim)

    def _shared_prefix(self) -> Trace:
        """The others meet its blocks as they are written, in use, or just freed."""
        rng, aim = self._rng, self._rng.randint(1, 6)
        prefix = self._prompt(self._near(self._block * rng.randint(1, 5)))
        sends = [self._send(prefix, aim + rng.randint(0, 8), is_whole=True)]
        for _ in range(rng.randint(1, 5)):
            cut = rng.choice((len(prefix), self._near(self._block * rng.randint(1, 5))))
            prompt = prefix[:cut] + self._fresh(rng.choice((0, 0, 1, self._block)))
            send = self._send(prompt, rng.randint(1, 10))
            sends.append(replace(send, after=rng.choice((None, (0, 1), (0, aim), (0, _END)))))
        return Trace(sends, aim)

    def _full_batch(self) -> Trace:
        """A finished request's row goes straight to one that waits."""
        rng, aim = self._rng, self._rng.randint(2, 8)
        budgets = [aim * rng.randint(1, 2) for _ in range(self._sizes.batch + rng.randint(0, 3))]
        return Trace([self._send(self._short(), tokens, is_whole=True) for tokens in budgets], aim)

    def _full_step(self) -> Trace:
        """A prompt's last chunk is whole, or is a single token, while others decode."""
        rng, aim = self._rng, self._rng.randint(1, 4)
        others = rng.randint(1, 3)
        sends = [self._send(self._short(), aim + 8, is_whole=True) for _ in range(others)]
        for _ in range(rng.randint(1, 2)):
            length = self._near((self._sizes.step - others) * rng.randint(1, 2))
            send = self._send(self._prompt(length), rng.randint(1, 6))
            sends.append(replace(send, after=(0, aim)))
        return Trace(sends, aim)

    def _full_cache(self) -> Trace:
        """They just fit, until each needs one more block and one is preempted."""
        rng, block, aim = self._rng, self._block, self._rng.randint(1, 6)
        fewest = -(-self._sizes.cache // max(1, self._longest - 2 * block)) + 1
        count = max(2, min(rng.randint(fewest, fewest + 3), self._sizes.batch or _MAX_BATCH))
        # vLLM keeps one block to itself.
        blocks = max(1, (self._sizes.cache // block - 1 - rng.choice((0, 0, 1, 2))) // count)
        sends = []
        for later in reversed(range(count)):
            # It decodes while the later ones are prefilled.
            lead = later * blocks * block // (self._sizes.step or _MAX_TOKENS)
            prompt = self._fresh(max(1, blocks * block - aim - lead))
            tokens = lead + aim + rng.choice((2, 6, 12, 20))
            sends.append(replace(self._send(prompt, tokens, is_whole=True), lead=lead))
        return Trace(sends, aim)

    def _full_context(self) -> Trace:
        """Its last token, or a speculated one, takes the last position."""
        aim = self._rng.randint(1, 8)
        prompt = self._prompt(self._profile.context_length - aim)
        return Trace([self._send(prompt, aim, is_whole=True), self._send(self._short(), 16)], aim)

    def _add_disconnect(self, trace: Trace) -> None:
        rng, place = self._rng, self._rng.randrange(len(trace.sends))
        send, act = trace.sends[place], rng.choice(_ACTS)
        if send.request.body.get("stream") and rng.random() < 0.7:
            token = self._near(send.lead + trace.aim)
            fault = SocketFaultSpec(f"disconnect-{act}", act, "token", token=token)
        else:
            delay = round(0.002 * 200 ** rng.random(), 4)
            fault = SocketFaultSpec(f"disconnect-{act}", act, "waiting", delay=delay)
        trace.sends[place] = replace(send, disconnect=fault)

    def _add_arrival(self, trace: Trace) -> None:
        """At the moment, or as a neighbour ends, and often with that neighbour's prompt."""
        rng, place = self._rng, self._rng.randrange(len(trace.sends))
        prompt = rng.choice((self._short(), trace.sends[place].request.body["prompt"]))
        send = self._send(prompt, rng.randint(1, 8))
        token = rng.choice((self._near(trace.sends[place].lead + trace.aim), _END))
        trace.sends.append(replace(send, after=(place, token)))

    def _send(self, prompt: list[int], tokens: int, is_whole: bool = False) -> TimedRequest:
        context = self._profile.context_length
        prompt = prompt[: context - 1]
        tokens = min(tokens, context - len(prompt))
        return TimedRequest(option_mix.request(self._rng, self._profile, prompt, tokens, is_whole))

    def _near(self, number: int) -> int:
        return max(1, number + self._rng.randint(-1, 1))

    def _short(self) -> list[int]:
        return self._prompt(self._rng.choice((1, 2, 4, 9, *[self._near(self._block)] * 3)))

    def _prompt(self, length: int) -> list[int]:
        """Some begin as an earlier one did, whose blocks may be cached, evicted or offloaded."""
        rng, earlier = self._rng, self._prompts
        start = rng.choice(earlier)[:length] if earlier and rng.random() < 0.3 else []
        return start + self._fresh(length - len(start))

    def _fresh(self, length: int) -> list[int]:
        prompt = option_mix.prompt_ids(self._rng, self._profile, length) if length else []
        if length >= self._block:
            self._prompts = [*self._prompts[-15:], prompt]
        return prompt
