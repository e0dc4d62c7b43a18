"""python -m bench.restarts [standin|emulator] [OPTIONS OF vllm serve]

Times a cold start and a restart, from the launch to the first token.
"""

import argparse
import time
from statistics import median

import anyio
import httpx
import psutil

from chaos.config.settings import settings_from
from chaos.core.options import options_from
from chaos.target.fork_server import ForkedServer
from chaos.target.guardian import Guardian
from chaos.target.server import LaunchedServer
from chaos.target.simulator import modules_to_preload

TIMEOUT = 600


async def first_token(server, url):
    async with httpx.AsyncClient(base_url=url, timeout=TIMEOUT, trust_env=False) as client:
        while not server.has_exited:
            try:
                reply = await client.post("/v1/completions", json={"prompt": "a", "max_tokens": 1})
            except httpx.TransportError:
                await anyio.sleep(0.05)
            else:
                reply.raise_for_status()
                return
    raise RuntimeError("The server exited. --log shows why.")


async def time_starts(server, url, count, log):
    seconds = []
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(server.pump_output, log)
        try:
            for _ in range(count):
                began = time.monotonic()
                with anyio.fail_after(TIMEOUT):
                    await server.start()
                    await first_token(server, url)
                seconds.append(time.monotonic() - began)
                server.note_up()
                await server.stop()
        finally:
            await server.close()
        tasks.cancel_scope.cancel()
    return seconds


async def main():
    parser = argparse.ArgumentParser(prog="python -m bench.restarts", description=__doc__)
    parser.add_argument("simulator", nargs="?", default="standin", choices=["standin", "emulator"])
    parser.add_argument("--vllm-python")
    parser.add_argument("--cold", type=int, default=3, help="how many cold starts")
    parser.add_argument("--restarts", type=int, default=5)
    parser.add_argument("--log", action="store_true", help="print the server's output")
    given, serve = parser.parse_known_args()
    words = {"vllm_python": given.vllm_python, "server_command": ["vllm", "serve", *serve]}
    settings = settings_from(options_from({given.simulator: True, **words}))
    launch = (settings.command, settings.env, guardian := Guardian())
    url = settings.endpoint.url

    def log(output):
        if given.log:
            print(output.decode(errors="replace"), end="", flush=True)

    cold = await time_starts(LaunchedServer(*launch), url, given.cold, log)
    forked = ForkedServer(*launch, modules_to_preload(given.simulator), TIMEOUT)
    first, *restarts = await time_starts(forked, url, 1 + given.restarts, log)
    guardian.close()
    print(f"Load average: {psutil.getloadavg()[0]:.1f}")
    for name, times in {"Cold": cold, "First start": [first], "Restart": restarts}.items():
        print(f"{name}: {', '.join(f'{each:.1f}' for each in times)} s")
    if cold and restarts:
        print(f"A restart takes {median(restarts) / median(cold):.0%} of a cold start.")


if __name__ == "__main__":
    anyio.run(main)
