"""The server's life: bind, start, serve, stop."""

import asyncio
import os
import signal
import socket
import ssl
from contextlib import suppress

from chaos.mock import log
from chaos.mock.connection import ClientConnection
from chaos.mock.defects import Planted, Trigger
from chaos.mock.engine import Engine
from chaos.mock.options import VLLM_VERSION, MockOptions
from chaos.mock.routes import Routes
from chaos.util.errors import UsageError
from chaos.util.limits import raise_open_file_limit

BACKLOG = 4096


def serve(options: MockOptions) -> int:
    """Serve until a signal or the engine's death, and return the exit status."""
    planted, tls = Planted(options.defect), _tls(options)
    raise_open_file_limit()
    with _bind(options) as listener:
        return asyncio.run(_serve(options, planted, listener, tls))


async def _serve(
    options: MockOptions, planted: Planted, listener: socket.socket, tls: ssl.SSLContext | None
) -> int:
    loop = asyncio.get_running_loop()
    exit_status: asyncio.Future[int] = loop.create_future()

    def shut_down(status: int) -> None:
        if not exit_status.done():
            exit_status.set_result(status)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, shut_down, 0)
    engine = Engine(options, shut_down)
    routes = Routes(engine, planted)
    planted.apply(Trigger.SETUP, engine)
    engine.start()
    try:
        delay = options.seconds("startup_delay")
        if not delay and not engine.conduct.fails_to_start:
            listener.listen(BACKLOG)  # Whoever reads the first line may connect at once.
        host, port, *_ = listener.getsockname()
        url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        log.plain(f"Mock vLLM listening on {url}")
        log.api("INFO", "startup.py:38", f"version {VLLM_VERSION}, model {options.model}")
        await asyncio.wait([exit_status], timeout=delay)
        if exit_status.done():
            return exit_status.result()
        if engine.conduct.fails_to_start:
            engine.conduct.fails_to_start()
            return 1
        server = await loop.create_server(
            lambda: ClientConnection(routes.handle, options.access_log),
            sock=listener,
            backlog=BACKLOG,
            ssl=tls,
        )
        log.api("INFO", "entry.py:139", f"Starting vLLM server on {url}")
        log.uvicorn("INFO", f"Started server process [{os.getpid()}]")
        log.uvicorn("INFO", "Application startup complete.")
        await exit_status
        await _drain(engine, options.shutdown_timeout)
        server.close()
        _log_shutdown(engine)
    finally:
        engine.stop()
    await asyncio.sleep(0.02)  # For the last errors to reach their clients.
    log.uvicorn("INFO", "Application shutdown complete.")
    log.uvicorn("INFO", f"Finished server process [{os.getpid()}]")
    return exit_status.result()


async def _drain(engine: Engine, seconds: float) -> None:
    if seconds and not engine.dead:
        log.api("INFO", "launcher.py:266", "[shutdown] API server: shutdown triggered")
        engine.is_draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while engine.running or engine.waiting:  # noqa: ASYNC110
                    await asyncio.sleep(0.02)


def _log_shutdown(engine: Engine) -> None:
    if not engine.dead:
        log.api(
            "INFO", "launcher.py:311", "[shutdown] API server: shutting down FastAPI HTTP server"
        )
        engine.log("INFO", "core.py:1749", "[shutdown] EngineCore: trigger received signal=SIGTERM")
        log.api("INFO", "core_client.py:839", "[shutdown] MPClient: complete")
    log.uvicorn("INFO", "Shutting down")
    log.uvicorn("INFO", "Waiting for application shutdown.")


def _bind(options: MockOptions) -> socket.socket:
    host = options.host.strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = None
    try:
        # Naming the protocol makes asyncio turn Nagle's algorithm off.
        listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, options.port))
    except (OSError, TypeError) as error:
        if listener:
            listener.close()
        raise UsageError(f"Cannot listen on {host} port {options.port}: {error}") from None
    return listener


def _tls(options: MockOptions) -> ssl.SSLContext | None:
    if not options.ssl_certfile:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(options.ssl_certfile, options.ssl_keyfile)
    except OSError as error:
        raise UsageError(f"Cannot load {options.ssl_certfile} and its key: {error}") from None
    return context
