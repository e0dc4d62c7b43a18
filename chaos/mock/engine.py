"""The scheduler: steps every running job in time with the engine process."""

import asyncio
import socket
import subprocess
import sys
from collections import Counter, deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Protocol

from chaos.mock import log
from chaos.mock.generation import Generation
from chaos.mock.options import MockOptions
from chaos.mock.refusal import RefusalError, require, server_error

KV_CACHE_TOKENS = 65536


@dataclass
class Conduct:
    """What happens at the start, around a death and at an operator's call. Defects change it."""

    tells_clients: bool = True
    exits: bool = True
    exit_status: int = 1
    health_when_dead: int = 503
    engine_outlives_server: bool = False
    fails_to_start: Callable[[], None] | None = None  # Logs why.
    fails_to_pause: bool = False
    reports_pause: bool = True
    runs_while_paused: bool = False
    pause_always_aborts: bool = False
    pause_always_refuses: bool = False
    ignores_resume: bool = False
    runs_asleep: bool = False
    aborts_one_in: int = 1
    keeps_prefix_cache: bool = False
    loads_adapters: bool = True
    unloads_adapters: bool = True


@dataclass
class EngineTotals:
    leaked_kv_tokens: int = 0
    corrupted: int = 0
    preemptions: int = 0
    finished: Counter[str] = field(default_factory=Counter)


@dataclass
class Rank:
    """One of the engines under data parallelism. They share the one process and its steps."""

    prompt_tokens: int = 0
    generation_tokens: int = 0
    is_hung: bool = False


class Scheduled(Protocol):
    """What the engine needs of a job."""

    generation: Generation
    sequences: int
    rank: Rank

    def step(self) -> None: ...

    def abort(self) -> None: ...

    def fail(self, error: RefusalError) -> None: ...


def _tokens_of(jobs: Collection[Scheduled]) -> int:
    return sum(job.generation.prompt_tokens + job.generation.generated for job in jobs)


class Engine:
    def __init__(self, options: MockOptions, shut_down: Callable[[int], None]) -> None:
        self.options = options
        self.conduct = Conduct()
        self.totals = EngineTotals()
        self.running: dict[Scheduled, None] = {}
        self.waiting: dict[Scheduled, None] = {}
        self.running_sequences = self.waiting_sequences = 0
        self.recent_prompts: deque[str] = deque(maxlen=16)
        self.aborted_prompts: deque[str] = deque(maxlen=256)
        self.aborted_salts: deque[str | None] = deque(maxlen=256)
        self.aborted_ids: deque[str] = deque(maxlen=256)
        # The path of each LoRA adapter, which stands for its weights.
        modules = (module.partition("=") for module in options.lora_modules)
        self.adapters = {name: path or f"/adapters/{name}" for name, _, path in modules}
        self.ranks = [Rank() for _ in range(options.data_parallel_size)]
        self._turns = cycle(self.ranks)
        self.cached_prompts: deque[str] = deque(maxlen=256)
        self.is_paused = self.is_asleep = False
        # What a pause does: it refuses new requests or queues them, and keeps those that run.
        self.refuses, self.admits, self.keeps_running = False, True, False
        self.dead = self.hung = self.is_draining = self.is_queue_stuck = False
        self._shut_down = shut_down
        self.interval = options.seconds("token_interval")
        self._loop = asyncio.get_running_loop()
        self._step_due: float | None = None

    def start(self) -> None:
        script = str(Path(__file__).with_name("engine_core.py"))
        command = [sys.executable, "-I", "-S", script, "VLLM::EngineCore"]
        if self.conduct.engine_outlives_server:
            command.append("--outlive-parent")
        self._link, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
        self._loop.add_reader(self._link, self._on_echo)

    def stop(self) -> None:
        self.dead = True
        self._fail_jobs()
        self._loop.remove_reader(self._link)
        self._link.close()
        self._process.kill()
        self._process.wait()

    def check_admission(self, sequences: int) -> None:
        if self.dead:
            raise server_error()
        if self.refuses:
            raise RefusalError("Generation is paused. Please retry after it resumes.", status=503)
        limit = self.options.max_queue
        must_wait = self.waiting or not self._has_room(sequences)
        is_full = must_wait and limit is not None and self.waiting_sequences + sequences > limit
        if is_full or self.is_queue_stuck:
            raise RefusalError(
                "The engine is currently busy and cannot accept new requests. "
                "Please try again later or on a different instance.",
                status=503,
            )

    def rank_for(self, header: bytes | None) -> Rank:
        if header is None:
            return next(self._turns)
        ranks = {b"%d" % number: rank for number, rank in enumerate(self.ranks)}
        require(header in ranks, f"data_parallel_rank is out of range [0, {len(ranks)}).")
        return ranks[header]

    def submit(self, job: Scheduled) -> None:
        generation, prompt = job.generation, job.generation.prompts[0].text
        self.recent_prompts.append(prompt)
        if self.options.dev_mode:
            generation.cached_tokens = generation.prompt_tokens * (prompt in self.cached_prompts)
            self.cached_prompts.append(prompt)
        self.waiting[job] = None
        self.waiting_sequences += job.sequences
        if self.is_draining:
            self._loop.call_soon(job.abort)
        self._go_on()

    def abort(self, one_in: int = 1) -> int:
        jobs = [*self.waiting, *self.running][::one_in]
        for job in jobs:
            job.abort()
        return len(jobs)

    def resume(self) -> None:
        self.is_paused = self.refuses = self.keeps_running = False
        self.admits = True
        self._go_on()

    def _go_on(self) -> None:
        self._admit()
        if self._step_due is None:
            self._ask_for_step(self._loop.time() + self.interval)

    def remove(self, job: Scheduled) -> None:
        if job in self.running:
            del self.running[job]
            self.running_sequences -= job.sequences
        elif job in self.waiting:
            del self.waiting[job]
            self.waiting_sequences -= job.sequences
        self._admit()

    def kv_cache_usage(self, jobs: list[Scheduled]) -> float:
        held = _tokens_of(jobs) + self.totals.leaked_kv_tokens
        return min(1.0, held / (self.options.kv_cache_tokens or KV_CACHE_TOKENS))

    def log(self, level: str, source: str, text: str) -> None:
        log.vllm("EngineCore", self._process.pid, level, source, text)

    def crash_soon(self, error: str, frame: str) -> None:
        """Once the request in hand is running, so that it is among the victims."""
        self._loop.call_soon(self.crash, error, frame)

    def crash(self, error: str, frame: str) -> None:
        """Die as vLLM's engine does when a step raises `error`."""
        if self.dead:
            return
        ids = [job.generation.id for job in self.running][:64]
        dump = f"SchedulerOutput(scheduled_cached_reqs=CachedRequestData(req_ids={ids}))"
        self.log(
            "ERROR", "dump_input.py:93", f"Dumping scheduler output for model execution: {dump}"
        )
        loop = "vllm/v1/engine/core.py:1795 run_engine_core engine_core.run_busy_loop()"
        trace = log.traceback(error, loop, frame)
        self.log("ERROR", "core.py:1810", f"EngineCore encountered a fatal error.\n{trace}")
        self._die()

    def _has_room(self, sequences: int) -> bool:
        return not self.running or self.running_sequences + sequences <= self.options.max_num_seqs

    def _admit(self) -> None:
        # A hung engine's counters would go on rising, as those of a hung vLLM do not.
        while self.admits and self.waiting and not self.hung:
            if not self._has_room((job := next(iter(self.waiting))).sequences):
                break
            if self.options.kv_cache_tokens and self._overflows([*self.running, job]):
                break
            del self.waiting[job]
            self.running[job] = None
            self.waiting_sequences -= job.sequences
            self.running_sequences += job.sequences
            job.rank.prompt_tokens += 0 if job.rank.is_hung else job.generation.prompt_tokens

    def _overflows(self, jobs: Collection[Scheduled]) -> bool:
        size = self.options.kv_cache_tokens
        return size is not None and len(jobs) > 1 and _tokens_of(jobs) > size

    def _preempt(self) -> None:
        """The newest job goes to the head of the queue."""
        while self._overflows(self.running):
            job, _ = self.running.popitem()
            self.waiting = {job: None} | self.waiting
            self.running_sequences -= job.sequences
            self.waiting_sequences += job.sequences
            self.totals.preemptions += 1

    def _ask_for_step(self, due: float) -> None:
        self._step_due = due
        self._loop.call_at(due, self._send_step)

    def _send_step(self) -> None:
        with suppress(OSError):  # The reader notices a death.
            self._link.send(b".")

    def _on_echo(self) -> None:
        try:
            alive = bool(self._link.recv(1))
        except OSError:
            alive = False
        if not alive:
            self._loop.remove_reader(self._link)
            # A signal to the whole process group is an orderly stop, so let ours arrive first.
            self._loop.call_later(0.02, self._on_unexpected_exit)
        elif not (self.hung or self.dead):
            self._step()

    def _step(self) -> None:
        for job in list(self.running) if self.admits or not self.keeps_running else ():
            if not job.rank.is_hung:
                job.step()
        self._preempt()
        if self.running and self._step_due is not None:
            # Steps keep to a grid, so delays do not add up, but lost ones are not made up for.
            self._ask_for_step(max(self._step_due + self.interval, self._loop.time()))
        else:
            self._step_due = None

    def _on_unexpected_exit(self) -> None:
        if not self.dead:
            text = "[shutdown] MPClient: engine core exited unexpectedly; starting cleanup"
            log.api("WARNING", "core_client.py:879", text)
            self._die()

    def _die(self) -> None:
        self.dead = True
        self._process.kill()
        self._process.wait()
        log.output_handler_failed()
        if self.conduct.tells_clients:
            self._fail_jobs()
        if self.conduct.exits:
            self._loop.call_later(0.3, self._shut_down, self.conduct.exit_status)

    def _fail_jobs(self) -> None:
        for job in [*self.waiting, *self.running]:
            job.fail(server_error())
