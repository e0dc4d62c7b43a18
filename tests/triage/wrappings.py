"""What collectors put around a log. Each takes a line and its number."""

import json


def _stamp(n):
    return f"2026-11-02T11:{n // 60 % 60:02}:{n % 60:02}.{n * 7919 % 10**9}Z"


OUTER = {
    "kubectl": lambda line, n: f"{_stamp(n)} {line}",
    "kubectl-prefix": lambda line, n: f"[pod/vllm-7d9f/vllm] {line}",
    "cri": lambda line, n: f"{_stamp(n)} {'stdout' if n % 3 else 'stderr'} F {line}",
    "compose": lambda line, n: f"vllm-1  | {line}",
    "journald": lambda line, n: f"Aug 25 17:51:{n % 60:02} host vllm[1]: {line}",
    "tag": lambda line, n: f"[inference] {line}",
    "word-tag": lambda line, n: f"vllm-server: {line}",
    "tag-with-time": lambda line, n: f"[Sidecar kooEr8C]: {_stamp(n)} {n} stdout: {line}",
    "srun": lambda line, n: f"0: {line}",
    "docker-json": lambda line, n: json.dumps({"log": line + "\n", "stream": "stderr"}),
    "json": lambda line, n: json.dumps({"level": "info", "message": line}),
    "crlf": lambda line, n: line + "\r",
    "progress-bar": lambda line, n: f"Loading: {n % 100}%|██  | 1/2 [00:01<00:01]\r{line}",
    "colour": lambda line, n: f"\x1b[1;36m{line[:7]}\x1b[0;0m{line[7:]}",
    "caret-colour": lambda line, n: f"^[[1;36m{line}^[[0;0m",
    "lost-escape": lambda line, n: f"[1;36m{line}[0m",
    "no-indentation": lambda line, n: " ".join(line.split()),
}
PROCESSES = (
    "(APIServer pid=1) ",
    "(ApiServer_0 pid=1) ",
    "(EngineCore pid=1) ",
    "(EngineCore_0 pid=1) ",
    "(EngineCore_DP0 pid=1) ",
    "(Worker_TP0 pid=1) ",
    "(VllmWorker rank=0 pid=1) ",
    "(RayWorkerWrapper pid=1, ip=192.0.2.1) ",
    "[rank0]: ",
    "[rank0]:",
)
WRAPPINGS = OUTER | {tag: lambda line, n, tag=tag: tag + line for tag in PROCESSES}


def wrap(log, *names):
    """`log` inside each named wrapping, the innermost first."""
    lines = log.removesuffix("\n").split("\n")
    for name in names:
        lines = [WRAPPINGS[name](line, n) for n, line in enumerate(lines)]
    return "\n".join(lines) + "\n"


def gist(incidents):
    """What no wrapping may change."""
    causes = [incident.root_cause for incident in incidents]
    details = [c and (c.type, c.message.split(), c.frame, c.request_ids) for c in causes]
    return list(zip([incident.signature for incident in incidents], details, strict=True))
