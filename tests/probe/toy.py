"""A small server with vLLM's shape and hook points: `python -m tests.probe.toy FD [DEFECT]`."""

import asyncio
import os
import socket
import sys
import threading
import time
from importlib.metadata import entry_points
from types import SimpleNamespace

from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route


class Engine:
    def __init__(self, wrapper):
        self.requests, self.steps, self.error = {}, 0, None
        self.output_processor = SimpleNamespace(request_states=self.requests)
        self.output_handler = None
        wrapper.init_device()
        threading.Thread(target=self._step, args=(wrapper,), daemon=True).start()

    def _step(self, wrapper):
        while True:
            time.sleep(0.002)
            scheduled = dict.fromkeys(list(self.requests), 1)
            try:
                wrapper.execute_model(SimpleNamespace(num_scheduled_tokens=scheduled))
            except Exception as error:
                self.error = f"{type(error).__name__}: {error}"
            self.steps += 1

    async def generate(self, request_id, tokens):
        self.output_handler = self.output_handler or asyncio.create_task(asyncio.sleep(3600))
        self.requests[request_id] = True
        try:
            for _ in range(tokens):
                await asyncio.sleep(0.002)
                if request_id not in self.requests:
                    return
                yield "x"
        finally:
            await self.abort(request_id, internal=True)

    async def abort(self, request_id, internal=False):
        self.requests.pop(request_id, None)


class ClosingResponse(StreamingResponse):
    async def stream_response(self, send):
        try:
            await super().stream_response(send)
        finally:
            await self.body_iterator.aclose()


async def complete(request):
    body, engine = await request.json(), request.app.state.engine_client
    request_id = f"cmpl-{request.headers.get('x-request-id', os.urandom(4).hex())}-0"
    tokens = engine.generate(request_id, body["max_tokens"])
    if body.get("stream"):
        return ClosingResponse(tokens)

    async def collect():
        return "".join([token async for token in tokens])

    text = asyncio.shield(collect()) if "never-aborts" in sys.argv else collect()
    return JSONResponse({"text": await text})


async def models(_):
    return JSONResponse({"data": [{"id": "toy", "max_model_len": 100_000}]})


async def state(request):
    engine = request.app.state.engine_client
    handler = engine.output_handler
    lost = handler is not None and handler.cancelled()
    held = len(engine.requests)
    return JSONResponse({"steps": engine.steps, "error": engine.error, "held": held, "lost": lost})


async def cancel_itself(_):
    asyncio.current_task().cancel()
    await asyncio.sleep(1)


def main():
    for plugin in entry_points(group="vllm.general_plugins", name="chaos_probe"):
        plugin.load()()
    import uvicorn
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    routes = [Route(f"/{each.__name__}", each) for each in (state, cancel_itself)]
    routes += [Route("/v1/completions", complete, methods=["POST"]), Route("/v1/models", models)]
    app = Starlette(routes=routes)
    app.state.engine_client = Engine(WorkerWrapperBase())
    config = uvicorn.Config(app, log_level="warning")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
