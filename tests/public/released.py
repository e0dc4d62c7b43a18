"""The names that the released docs show. Add to them; a removal breaks users."""

_CLIENT = "--model --api-key-env --api-key-file --ca-file --insecure --header"
_SIGHT = "--server-log --server-log-command --pid --probe-dir"
_EXPORT = "--metrics-port --metrics-host --grafana-url"
_TIMEOUTS = "--connect-timeout --stall-timeout --first-token-timeout --startup-timeout"
_SERVER = f"""{_CLIENT} {_SIGHT} {_TIMEOUTS} --direct-url --tool-server --vllm-python --plugin
    --allow-disruption"""
_LAUNCH = f"{_SERVER} --url --no-probe --standin"
_RUN = f"""{_EXPORT} --rate --seed --workloads --faults --out --resume --strict --fail-fast --until
    --omit-prompts --baseline --on-exit --extra-body"""

LOCUST_OPTIONS = f"{_SERVER} {_RUN} --scenario"
OPTIONS = {
    "": "--version",
    "soak": f"""{_LAUNCH} {_RUN} --duration --users --workers --remote-workers --master-address
        --preflight""",
    "worker": "--stay",
    "watch": f"{_CLIENT} {_SIGHT} {_EXPORT} --url --connect-timeout --stall-timeout",
    "triage": "--json --check",
    "replay": f"{_LAUNCH} --times",
    "shrink": f"{_LAUNCH} --out --budget --tries",
    "report": "--wait --out --scenario --gate --waive --strict --no-strict --baseline --plugin",
    "compare": "--tolerance --strict --json --plugin",
    "list": "--plugin",
    "init": "",
    "probe-env": "",
    "standin": "--step-time --token-time --vllm-python",
    "mock": """--port --host --model --defect --quirk --without --token-interval --startup-delay
        --api-key --ssl-certfile --ssl-keyfile --root-path --max-num-seqs --max-queue
        --max-model-len --max-logprobs --access-log --list-defects""",
    "tool-server": "--port --host",
    "grafana push": "--url --folder --datasource",
}

WORKLOADS = """boundary chat completions mcp own pressure responses sampling structured threads
    tools twins"""
FAULTS = """block-loop cancel-output-handler cancel-request-task cancel-stream-task command
    connection-storm disconnect-fin disconnect-rst drop-all drop-tool-session fail-tool-calls
    freeze-api freeze-engine freeze-worker gpu-illegal-access gpu-memory-hog half-close hang-step
    kill-api kill-engine kill-tool-server kill-worker raise-in-send raise-in-step
    raise-in-tool-stream slow-reader slow-step slow-tool-server stall-all-readers stall-tool-server
    stalled-reader step-illegal-access step-out-of-memory term-api term-engine term-worker
    trickled-upload"""
SCENARIOS = """default smoke release cancel-scope cancelled-error illegal-access request-id
    first-request"""
STREAM_CHECKS = """sse-framing chunk-shape stream-id choice-index finish-reason done-marker logprobs
    usage tool-calls responses-events text-leak size-limit contamination structured sampling
    twins"""
MOCK_DEFECTS = """bad-json bad-framing changing-id bad-index no-finish-reason double-finish-reason
    no-done data-after-done error-event cut-stream stall keepalive-stall endless-event wrong-usage
    exceeds-max-tokens http-500 novel-errors uninvited-400 missing-logprobs short-logprobs
    nan-logprob positive-logprob hang engine-death silent-death die-on-first-request die-on-start
    die-on-disconnect die-on-overlap cancelled-error cancelled-error-logged cancel-scope
    hang-clients-on-death lying-health exit-zero orphan-engine no-abort kv-leak memory-leak fd-leak
    invalid-500 invalid-kills tool-id-repeated tool-id-duplicate tool-no-name tool-bad-json
    tool-breaks-schema tool-id-constant responses-bad-sequence responses-unclosed-item
    responses-delta-mismatch responses-no-terminal responses-double-terminal responses-bad-order
    breaks-structure contamination contaminated-reasoning contaminated-arguments prompt-leak
    stream-differs differs-after-abort reused-id-leaks prompt-tokens-differ ignores-stop
    ignores-min-tokens wrong-echo crlf comments tiny-writes multi-token-chunks close-delimited"""

# Each metric follows `vllm_chaos_`, and has these labels besides `run`.
RUN_METRICS = {
    "verdict": "verdict",
    "run_ended": "",
    "run_info": "mode scenario seed version",
    "run_start_time_seconds": "",
    "run_load_seconds": "",
    "run_planned_seconds": "",
    "conductor_cpu_seconds_total": "",
    "conductor_memory_bytes": "",
    "conductor_start_time_seconds": "",
    "load_workers": "",
    "load_cpu_seconds_total": "",
    "load_busiest_cpu_ratio": "",
}
# These also have `replica`.
SERVER_METRICS = {
    "engine_deaths_total": "cause injected",
    "outages_total": "kind injected",
    "cancelled_errors_total": "kind",
    "false_health_total": "injected",
    "violations_total": "check",
    "findings": "check severity",
    "faults_total": "fault",
    "faults_active": "fault",
    "fault_seconds_total": "fault",
    "recovery_seconds_bucket": "fault le",
    "requests_total": "workload outcome",
    "first_token_seconds_bucket": "le",
    "inter_token_seconds_bucket": "le",
    "chunks_total": "",
    "undelivered_total": "",
    "requests_in_flight": "",
    "load_expected": "",
    "schedule_lag_seconds": "",
    "server_info": "url model version",
    "observing": "source",
    "server_up": "",
    "server_down": "injected",
    "server_hung_but_healthy": "",
    "server_memory_bytes": "role",
    "server_file_descriptors": "role",
    "server_sockets": "role",
    "server_threads": "role",
    "server_processes": "role",
}
# A short soak of the mock has no series of these: they need a GPU, the probe or a trend.
# They are pinned in the dashboard, whose queries the tests with real vLLM hold to the exporter.
CHARTED_METRICS = "server_gpu_memory_bytes server_tasks server_loop_lag_seconds server_growing"
LABEL_VALUES = {
    ("run_info", "mode"): "soak",
    ("verdict", "verdict"): "pass fail inconclusive",
    ("outages_total", "kind"): "death hang stop unreachable",
    ("outages_total", "injected"): "true false",
    ("engine_deaths_total", "cause"): "cuda-illegal-access out-of-memory other unknown",
    ("cancelled_errors_total", "kind"): "unplanned injected cancel_scope",
    ("findings", "severity"): "error warning waived",
    ("recovery_seconds_bucket", "fault"): "kill-engine unplanned",
    ("requests_total", "outcome"): "ok rejected abandoned excused failed",
    ("observing", "source"): "log process health metrics probe",
    ("server_up", "replica"): "0",
}

VERDICT_KEYS = {
    "": """format verdict preflight reasons findings totals scenario seed model server_version
        started_at load_seconds workloads faults recovery strength trends continuity skipped
        observed first_token_seconds inter_token_seconds replicas""",
    "findings": """signature check severity summary count first_at last_at evidence advice waived
        waiver_reason allowance bundle replica""",
    "totals": """requests chunks ok rejected abandoned excused failed undelivered engine_deaths
        injected_deaths cancelled_errors""",
    "recovery": "fault fired seconds_to_detect seconds_to_token excused harmed replica",
    "strength": """requests hours longest_lifetime_seconds share_of_time_excused
        deaths_per_million_under""",
    "continuity": """resumes gap_seconds workers_joined workers_gone_missing load_seconds_lost
        requests_lost""",
    "skipped": "kind name reason",
    "first_token_seconds": "p50 p95 p99",
    "inter_token_seconds": "p50 p95 p99",
}

EVERY_KEY = """
description = "Every key."
duration = "1h30m"
users = 8
rate = 2.5
seed = 7
plugins = []
on_exit = ["true"]
leaks = { warm_up = "2m", interval = "5s" }
stages = [
  { kind = "ramp", duration = "5m", users = 128 }, { kind = "hold", duration = "3d", rate = 2 },
  { kind = "burst", duration = "500ms" }, { kind = "idle", duration = "90s" },
]
waivers = [{ signature = "aftermath:exit-status-0@*", reason = "Known." }]
timeouts = { connect = "10s", stall = "30s", first_token = "2m", idle = "15s", startup = "30m" }
server = { raw_logits = true, strict_tools = false, deterministic = true }
faults = [
  { name = "disconnect-rst", share = 0.1, phases = ["upload", "submit", "queued", "first-token"] },
  { name = "disconnect-fin", phases = ["token", "tool-call", "before-end", "waiting"] },
  { name = "slow-reader", lasts = "5s" },
  { name = "kill-engine", at = ["10m", "95%"] },
  { name = "connection-storm", every = "6m", connections = 10, overlap = true },
  { name = "command", inject = ["true"], lethal = true, timeout = "60s", at = "40%" },
  { name = "command", random = "30m", inject = ["true"], undo = ["true"], excuses = [
    "error", "cut", "unreachable", "stall"] },
  { name = "cancel-request-task", streamed = true },
  { name = "raise-in-send", exception = "OSError" },
  { name = "raise-in-tool-stream", exception = "OSError" },
  { name = "raise-in-step", exception = "torch.distributed.DistBackendError", message = "Lost." },
  { name = "slow-step", delay = "200ms" },
  { name = "hang-step", permanent = true },
  { name = "gpu-memory-hog", of_free = 0.5 },
  { name = "slow-tool-server", delay = "2s" },
]

[workloads]
chat = 3
pressure = { weight = 2, longest_prompt = 4096 }
mcp = { weight = 1, streamed = 0.5 }
threads = { loops = "shared", threads = 4, cancelled = 0.2 }

[workloads.own]
file = "prompts.jsonl"
max_tokens = 64
markers = false
keep_model = true
allow_refusals = true

[client]
model = "mock"
api_key_env = "MY_KEY"
api_key_file = "key"
ca_file = "ca.pem"
insecure = false
headers = { X-Team = "search" }
extra_body = { priority = 1 }

[gate]
unplanned_deaths = 1
failure_rate = 0.0001
cancelled_errors_per_million = 0
first_token = "2s"
inter_token = "200ms"
percentile = 99
recovery = "10m"
leak_mb_per_hour = 10
fail_fast = true
"""
