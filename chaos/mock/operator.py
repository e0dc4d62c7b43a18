"""The routes that vLLM has for operators: those of its development mode, and those for adapters."""

import asyncio
from collections.abc import Callable
from functools import partial

from chaos.mock.bodies import Body, decode
from chaos.mock.connection import ClientConnection, HttpRequest, RouteHandler
from chaos.mock.engine import Engine
from chaos.mock.events import Json, encode
from chaos.mock.refusal import RefusalError, require, server_error

_POLL = 0.01


class AdapterBody(Body):
    lora_name: str = ""
    lora_path: str = ""


class OperatorRoutes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def table(self) -> dict[str, tuple[str, RouteHandler]]:
        engine = self._engine
        table: dict[str, tuple[str, RouteHandler]] = {
            "/health_generate": ("GET", self._health_generate)
        }
        if engine.adapters:
            table["/v1/load_lora_adapter"] = "POST", self._load_adapter
            table["/v1/unload_lora_adapter"] = "POST", self._unload_adapter
        if not engine.options.dev_mode:
            return table
        answers: dict[str, tuple[str, Callable[[dict[str, str]], Json]]] = {
            "/is_paused": ("GET", lambda _: {"is_paused": engine.is_paused}),
            "/is_sleeping": (
                "GET",
                lambda _: {"is_sleeping": engine.is_paused or engine.is_asleep},
            ),
            "/resume": ("POST", self._resume),
            "/wake_up": ("POST", self._wake_up),
            "/abort_requests": ("POST", self._abort),
            "/reset_prefix_cache": ("POST", self._reset_prefix_cache),
            "/reset_mm_cache": ("POST", lambda _: {}),
            "/reset_encoder_cache": ("POST", lambda _: {}),
        }
        for path, (method, answer) in answers.items():
            table[path] = method, partial(self._reply, answer)
        table["/pause"] = "POST", partial(self._suspend, False)
        table["/sleep"] = "POST", partial(self._suspend, True)
        return table

    def _reply(
        self,
        answer: Callable[[dict[str, str]], Json],
        connection: ClientConnection,
        request: HttpRequest,
    ) -> None:
        if self._engine.dead:
            raise server_error()
        connection.reply(200, encode(answer(request.query)))

    def _suspend(self, sleeps: bool, connection: ClientConnection, request: HttpRequest) -> None:
        engine, conduct = self._engine, self._engine.conduct
        mode = request.query.get("mode", "abort")
        require(mode in ("abort", "wait", "keep"), f"Invalid pause mode: {mode}", "mode")
        if engine.dead or conduct.fails_to_pause:
            raise server_error()
        if mode == "abort" or conduct.pause_always_aborts:
            engine.abort()
        engine.is_paused, engine.keeps_running = conduct.reports_pause, mode == "keep"
        engine.admits = conduct.runs_while_paused
        if not sleeps:
            engine.refuses = (mode != "keep" or conduct.pause_always_refuses) and not engine.admits

        def confirm() -> None:
            if mode == "wait" and engine.running and not engine.admits:
                asyncio.get_running_loop().call_later(_POLL, confirm)
                return
            engine.is_asleep |= sleeps
            connection.reply(200, encode({"status": "sleeping" if sleeps else "paused"}))

        confirm()

    def _resume(self, _: dict[str, str]) -> Json:
        engine = self._engine
        if not engine.conduct.ignores_resume and (
            engine.conduct.runs_asleep or not engine.is_asleep
        ):
            engine.resume()
        return {"status": "resumed"}

    def _wake_up(self, _: dict[str, str]) -> Json:
        self._engine.is_asleep = False
        self._engine.resume()
        return {"status": "awake"}

    def _abort(self, _: dict[str, str]) -> Json:
        aborted = self._engine.abort(self._engine.conduct.aborts_one_in)
        return {"status": "aborted", "aborted": aborted}

    def _reset_prefix_cache(self, query: dict[str, str]) -> Json:
        engine = self._engine
        succeeds = not engine.running or query.get("reset_running_requests") == "true"
        if succeeds and not engine.conduct.keeps_prefix_cache:
            engine.cached_prompts.clear()
        return {"success": succeeds}

    def _load_adapter(self, connection: ClientConnection, request: HttpRequest) -> None:
        engine, body = self._engine, decode(request.body, AdapterBody)
        name, is_new = body.lora_name, body.lora_name not in engine.adapters
        require(name and body.lora_path, "Both 'lora_name' and 'lora_path' must be provided.")
        require(is_new, f"The lora adapter '{name}' has already been loaded.")
        if engine.conduct.loads_adapters:
            engine.adapters[name] = body.lora_path
        connection.reply(200, b"Success", "text/plain")

    def _unload_adapter(self, connection: ClientConnection, request: HttpRequest) -> None:
        engine, name = self._engine, decode(request.body, AdapterBody).lora_name
        if name not in engine.adapters:
            raise RefusalError(f"The lora adapter '{name}' cannot be found.", status=404)
        if engine.conduct.unloads_adapters:
            del engine.adapters[name]
        connection.reply(200, b"Success", "text/plain")

    def _health_generate(self, connection: ClientConnection, request: HttpRequest) -> None:
        engine = self._engine
        silent = [n for n, rank in enumerate(engine.ranks) if rank.is_hung or engine.hung]
        if engine.dead or engine.is_paused or engine.is_asleep:
            reason = "engine_dead" if engine.dead else "sleeping"
            connection.reply(503, encode({"status": "not_ready", "reason": reason}))
        elif silent:
            try:
                wait = min(20.0, float(request.query.get("timeout_s", 20)))
            except ValueError:
                wait = 20.0
            body = encode(
                {"status": "not_ready", "reason": "probe_timeout", "engine_ranks": silent}
            )
            asyncio.get_running_loop().call_later(wait, connection.reply, 503, body)
        else:
            connection.reply(200, b"", "text/plain")
