"""Records this folder's streams and logs from the installed vLLM.

    python -m tests.recorded.record [NAME ...]

Each NAME in LOGS is one start of vLLM. `engine-killed` runs real weights and records the streams.
"""

import json
import re
import socket
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil

from tests.harness import CLI, ROOT, clean_env, started, wait_until
from tests.real.shared.conftest import START_TIMEOUT, is_healthy

HERE = Path(__file__).parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
CITY |= {"additionalProperties": False}
WEATHER = {"name": "weather", "parameters": CITY, "strict": True}
TOOLS = [{"type": "function", "function": WEATHER}]
NAMED = {"type": "function", "function": {"name": "weather"}}
SCHEMA = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
STREAMED = {"stream": True, "temperature": 0, "seed": 1}
USAGE = {"stream_options": {"include_usage": True}, "max_tokens": 6}


def chat(text, **fields):
    body = STREAMED | USAGE | {"messages": [{"role": "user", "content": text}]}
    return "/v1/chat/completions", body | fields


def completion(prompt, **fields):
    return "/v1/completions", STREAMED | USAGE | {"prompt": prompt, "logprobs": 1} | fields


STREAMS = {
    "chat-ends-by-itself": chat("Is ice cold? Yes or no.", logprobs=True, max_tokens=30),
    "chat-split-character": chat("Repeat: 🦜日本語", logprobs=True, top_logprobs=1, max_tokens=12),
    "chat-stop-inside-token": chat("Say hello.", logprobs=True, stop=["ll"]),
    "chat-three-choices": chat("Name a river.", n=3, temperature=1, max_tokens=3),
    "chat-top-k-1": chat("Hi", logprobs=True, top_logprobs=2, top_k=1, temperature=1, max_tokens=3),
    "chat-json-schema": chat("Name a city.", response_format=SCHEMA, max_tokens=20),
    "chat-tool-named": chat("Weather in Oslo?", tools=TOOLS, tool_choice=NAMED, max_tokens=40),
    "chat-tool-cut": chat("Weather in Oslo?", tools=TOOLS, tool_choice="required"),
    "chat-tool-declined": chat("Say hello.", tools=TOOLS),
    "completion-echo": completion("The sea is", echo=True, max_tokens=3),
    "completion-two-prompts": completion(["One,", "A, B,"], n=2, temperature=1, max_tokens=2),
    "responses-text": ("/v1/responses", STREAMED | {"input": "Hi", "max_output_tokens": 4}),
    "refused-in-stream": completion("Hi", logprobs=21),
}


def scrubbed(log, folder):
    places = {
        sysconfig.get_path("purelib"): "/opt/venv/lib/site-packages",
        sysconfig.get_path("stdlib"): "/usr/lib/python3",
        sys.prefix: "/opt/venv",
        str(ROOT): "/opt/vllm-chaos",
        folder: "/run/vllm",
        tempfile.gettempdir(): "/run/vllm",
        str(Path.home()): "/home/user",
        socket.gethostname(): "host",
    }
    for place, neutral in places.items():
        log = log.replace(place, neutral)
    log = re.sub(r"\b(?!127\.)(\d{1,3}\.){3}\d{1,3}\b", "192.0.2.1", log)
    return re.sub(r".* Route: /.*\n", "", log)


@contextmanager
def serving(name, *command, **env):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with (
        tempfile.TemporaryDirectory() as folder,
        started([*CLI, *command, "--port", port], Path(folder), clean_env(**env)) as run,
        httpx.Client(base_url=url, trust_env=False, timeout=300) as client,
    ):
        wait_until(lambda: run.process.poll() is not None or is_healthy(url), START_TIMEOUT)
        assert run.process.poll() is None, run.output
        yield run.process, client
        run.process.wait(120)
        (HERE / f"{name}.log").write_text(scrubbed(run.output, folder))


def send(client, path, body):
    return client.post(path, json=body)


def engine_killed(name):
    tools = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    with serving(name, "emulator", MODEL, *tools) as (process, client):
        rows = []
        for stream, (path, body) in STREAMS.items():
            reply = send(client, path, body)
            row = {"name": stream, "path": path, "body": body, "status": reply.status_code}
            rows.append(json.dumps(row | {"response": reply.text}) + "\n")
        (HERE / "streams.jsonl").write_text("".join(rows))
        children = psutil.Process(process.pid).children(recursive=True)
        next(child for child in children if "EngineCore" in child.cmdline()[0]).kill()


def error_in_step(name):
    with serving(name, "standin", CHAOS_STANDIN_FATAL="frequency_penalty") as (_, client):
        send(client, *chat("Hi", frequency_penalty=1))


def bad_request_then_stop(name):
    with serving(name, "standin") as (process, client):
        send(client, *chat("Hi", top_k=2**70))
        process.terminate()


LOGS = {
    "engine-killed": engine_killed,
    "error-in-step": error_in_step,
    "bad-request-then-stop": bad_request_then_stop,
}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or LOGS:
        LOGS[chosen](chosen)
