"""Embeds vLLM's engine, and makes the calls that the controller sends over a Unix socket.

Usage: engine_host.py SOCKET per-thread|shared [what follows `vllm serve`]

It runs in vLLM's Python, 3.9 or later, and imports nothing from the rest of `chaos`. It only
reports: deadlines are kept by the controller, since anything in this process may hang.
"""

from __future__ import annotations

import asyncio
import faulthandler
import json
import os
import queue
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from importlib import import_module
from typing import Any

_BEAT = 0.2
_LONGEST_TEXT = 20_000
# AsyncLLMEngine is the old engine, or chooses between the two, or is another name for AsyncLLM.
_ENGINES = ("vllm.engine.async_llm_engine:AsyncLLMEngine", "vllm.v1.engine.async_llm:AsyncLLM")
_PARSERS = (
    "vllm.utils.argparse_utils:FlexibleArgumentParser",
    "vllm.utils:FlexibleArgumentParser",
    "argparse:ArgumentParser",
)
_SERVE_OPTIONS = (
    "vllm.entrypoints.common.cli_args:make_arg_parser",
    "vllm.entrypoints.openai.cli_args:make_arg_parser",
)


class EventLoopEndedError(Exception):
    """Names a cause of death for which vLLM logs none."""


def _first_of(places: tuple[str, ...]) -> Any:
    """What this release of vLLM has."""
    for place in places:
        module, _, name = place.partition(":")
        with suppress(ImportError, AttributeError):
            return getattr(import_module(module), name)
    raise ImportError(f"This vLLM has none of {', '.join(places)}.")


def build_engine(serve_args: list[str]) -> tuple[Any, Any]:
    """The engine and its arguments. Options of the HTTP server are read and not used."""
    from vllm.engine.arg_utils import AsyncEngineArgs

    add_options, parser = _first_of(_SERVE_OPTIONS), _first_of(_PARSERS)()
    parser = add_options(parser) if add_options.__code__.co_argcount else add_options()
    if serve_args and not serve_args[0].startswith("-"):
        serve_args = ["--model", *serve_args]
    engine_args = AsyncEngineArgs.from_cli_args(parser.parse_args(serve_args))
    return _first_of(_ENGINES).from_engine_args(engine_args), engine_args


class EngineHost:
    def __init__(self, engine: Any, channel: socket.socket, is_shared: bool) -> None:
        self._engine = engine
        self._channel = channel
        self._sending = threading.Lock()
        self._threads: dict[int, queue.SimpleQueue[list[dict[str, Any]]]] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._progress: dict[str, list[float]] = {}
        self._leaving: set[str] = set()
        self._printed: set[str] = set()
        self._handler_lost_its_loop = False
        self._shared_loop = asyncio.new_event_loop() if is_shared else None
        if self._shared_loop:
            threading.Thread(target=self._shared_loop.run_forever, daemon=True).start()

    def send(self, kind: str, **fields: object) -> None:
        with self._sending, suppress(OSError):
            self._channel.sendall(json.dumps({"type": kind, **fields}).encode() + b"\n")

    def obey(self) -> None:
        """Returns when the controller closes the socket."""
        threading.Thread(target=self._beat, daemon=True).start()
        with suppress(OSError):
            for line in self._channel.makefile("rb"):
                order = json.loads(line)
                if "cancel" in order:
                    self._cancel(order["cancel"])
                    continue
                number = order["thread"]
                if number not in self._threads:
                    self._threads[number] = queue.SimpleQueue()
                    threading.Thread(target=self._work, args=(number,), daemon=True).start()
                self._threads[number].put(order["calls"])

    def _beat(self) -> None:
        while not self._is_dead():
            progress = {name: times[-1] for name, times in self._progress.copy().items() if times}
            self.send("Beat", progress=progress)
            time.sleep(_BEAT)
        death = getattr(self._engine, "dead_error", None) or RuntimeError("The engine has errored.")
        if self._handler_lost_its_loop:
            death.__cause__ = EventLoopEndedError(
                "The engine's output handler ended with the event loop of its first caller. "
                "Make every call on one loop that stays."
            )
        self._print(death, "death")
        self.send("Died", error=_plain(f"{type(death).__name__}: {death}"))

    def _is_dead(self) -> bool:
        return bool(getattr(self._engine, "errored", False))

    def _work(self, number: int) -> None:
        while True:
            calls = self._threads[number].get()
            try:
                if self._shared_loop:
                    asyncio.run_coroutine_threadsafe(self._round(calls), self._shared_loop).result()
                else:
                    asyncio.run(self._round(calls))
            except Exception as error:
                self._print(error)
            self.send("Rested", thread=number)

    async def _round(self, calls: list[dict[str, Any]]) -> None:
        await asyncio.gather(*map(self._attend, calls))
        handler = getattr(self._engine, "output_handler", None)
        if not self._shared_loop and isinstance(handler, asyncio.Task) and not self._is_dead():
            self._handler_lost_its_loop |= handler.get_loop() is asyncio.get_running_loop()

    async def _attend(self, call: dict[str, Any]) -> None:
        await asyncio.sleep(call["delay"])
        name = call["id"]
        times = self._progress[name] = []
        report: dict[str, Any] = {"id": name, "started": time.monotonic(), "token_times": times}
        task = self._tasks[name] = asyncio.ensure_future(self._generate(call, report))
        if call["leave"] and not call["leave_after"]:
            await asyncio.sleep(0)
            self._cancel(name)
        try:
            await task
        except (Exception, asyncio.CancelledError) as error:
            if not (isinstance(error, asyncio.CancelledError) and name in self._leaving):
                self._print(error)
                cause = error.__cause__ if error.__cause__ and not str(error) else error
                report["error"] = [type(cause).__name__, _plain(str(cause))]
        del self._tasks[name], self._progress[name]
        left = name in self._leaving
        self._leaving.discard(name)
        self.send("Called", ended=time.monotonic(), left=left, is_dead=self._is_dead(), **report)

    async def _generate(self, call: dict[str, Any], report: dict[str, Any]) -> None:
        from vllm import SamplingParams

        name, times = call["id"], report["token_times"]
        params = SamplingParams(max_tokens=call["max_tokens"], temperature=call["temperature"])
        outputs = self._engine.generate(call["prompt"], params, name)
        async for output in outputs:
            times.append(time.monotonic())
            choice = output.outputs[0]
            report.update(text=_plain(choice.text), tokens=len(choice.token_ids))
            report["finished"] = output.finished
            if output.request_id != name:
                report["foreign_id"] = _plain(str(output.request_id))
            if output.finished:
                await asyncio.sleep(call["linger"])
            elif call["leave"] == "close" and len(times) == call["leave_after"]:
                self._leaving.add(name)
                await outputs.aclose()
            elif call["leave"] and len(times) == call["leave_after"]:
                self._cancel(name)

    def _cancel(self, name: str) -> None:
        if task := self._tasks.get(name):
            self._leaving.add(name)
            with suppress(RuntimeError):  # Its loop has just closed.
                task.get_loop().call_soon_threadsafe(task.cancel)

    def _print(self, error: BaseException, key: str = "") -> None:
        """Once for each kind, in one write, for the log's triage to read."""
        key = key or f"{type(error).__name__}/{type(error.__cause__).__name__}"
        if key in self._printed:
            return
        self._printed.add(key)
        for one in filter(None, (error.__cause__, error)):
            if one.__traceback__ is None:
                with suppress(BaseException):
                    raise one
        lines = traceback.format_exception(type(error), error, error.__traceback__)
        os.write(2, "".join(lines).encode(errors="replace"))


def _plain(text: str) -> str:
    return text[:_LONGEST_TEXT].encode(errors="replace").decode()


def main() -> None:
    path, loops, *serve_args = sys.argv[1:]
    # Threads that share a native library may crash it, and that leaves no traceback.
    faulthandler.enable(all_threads=False)
    engine, engine_args = build_engine(serve_args)
    channel = socket.socket(socket.AF_UNIX)
    channel.connect(path)
    host = EngineHost(engine, channel, is_shared=loops == "shared")
    config = getattr(getattr(engine, "engine", engine), "model_config", None)
    host.send(
        "Ready",
        model=str(engine_args.model),
        version=getattr(import_module("vllm"), "__version__", None),
        context_length=getattr(config, "max_model_len", 2048),
    )
    host.obey()
    with suppress(Exception):
        engine.shutdown()
    # Not a plain return, which would wait for threads that may be stuck.
    os._exit(1)


if __name__ == "__main__":
    main()
