"""The ways in which a request can fail, beside a violation in its response."""

from functools import partial

from chaos.core.findings import FindingKind

_failure = partial(FindingKind, check="requests", covered_by="failure_rate", baseline_softens=True)
_stall = partial(FindingKind, check="stall", covered_by="failure_rate", is_timeout=True)
_READ_THE_LOG = "Look for its traceback in the server's log, and replay the bundle."

HTTP_ERROR = _failure(
    "requests:http-*",
    "error",
    "A valid request got an HTTP error.",
    "Users get an error for a sound request. vLLM also reports some internal errors as 400.",
    _READ_THE_LOG,
)
ERROR_EVENT = _failure(
    "requests:error-event",
    "error",
    "A stream that began with 200 ended in an error event.",
    "Users get part of an answer, and monitoring that counts statuses sees a success.",
    _READ_THE_LOG,
)
ABORTED = _failure(
    "requests:aborted",
    "error",
    "The server aborted a request whose client was still waiting for it.",
    "Users get part of an answer under status 200, and few clients read the finish reason.",
    "Look in the server's log for a pause, an abort or a shutdown at that time.",
)
REFUSED_AS_PAUSED = _failure(
    "requests:paused",
    "error",
    "The server turned a request away as paused, though no fault had paused it.",
    "Someone else paused it, or /resume did not reach every engine.",
    "Ask /is_paused and /health_generate, and look for the pause in the server's log.",
)
RAISED = _failure(
    "requests",
    "error",
    "A valid call to the embedded engine raised an exception.",
    "The program that embeds vLLM gets an exception in place of an answer.",
    "The evidence names the exception. Look for its traceback in the engine's log.",
)
DENIED = _failure(
    "requests:denied-*",
    "error",
    "A valid request was denied access.",
    "The server or a gateway did not accept the API key.",
    "Check the key. If it changes during a run, pass it with --api-key-file.",
)
GATEWAY_ERROR = _failure(
    "requests:gateway-*",
    "error",
    "A gateway answered with an error in place of the server.",
    "The gateway could not reach vLLM, lost its connection to it, or gave up waiting.",
    "Read the gateway's log, and compare its timeouts with the longest request.",
)
CONNECTION_CUT = _failure(
    "requests:connection-cut",
    "error",
    "A connection ended before its response did.",
    "Users get part of an answer or none, and no error that says why.",
    "Look in the server's log at that time, and at the idle timeout of any gateway.",
)
CONNECTION_REFUSED = _failure(
    "requests:connection-refused",
    "error",
    "The server refused a connection while it was up.",
    "Nothing was listening for a moment, or the listen queue was full.",
    "Check whether an API server process restarted, and its limit on open files.",
)
NO_CONNECTION = _failure(
    "requests:no-connection",
    "error",
    "No connection to the server could be made.",
    "The name did not resolve, TLS failed, or the attempt timed out.",
    "Check the network between the tester and the server. The evidence has the error.",
)
OWN_REQUEST = _failure(
    "requests:locustfile",
    "error",
    "A request that your locustfile sent by itself failed.",
    "Locust marked it as failed, and no fault or outage explains that.",
    "See the error in the evidence, and the task that sends the request.",
)
INVALID_INPUT = FindingKind(
    "invalid-input",
    "warning",
    "An invalid request got a server error in place of a 4xx.",
    "The server does not validate this input. Clients retry it, and it counts against your SLO.",
    "Reject that input at your gateway, and report the missing validation to vLLM.",
    check="requests",
)
STALL_MID_STREAM = _stall(
    "stall:mid-stream",
    "error",
    "A stream stopped while the server went on serving others.",
    "The request was lost inside the server, and its user waits until their own timeout.",
    "Search the server's log for the request's id, and replay the bundle.",
)
STALL_BEFORE_TOKEN = _stall(
    "stall:no-first-token",
    "error",
    "A request got no token while later ones finished.",
    "The request was lost or starved in the scheduler, and its user waits in vain.",
    "Check whether it can fit in the KV cache at all, and replay the bundle.",
)
STALL_FROZEN = _stall(
    "stall:server-frozen",
    "error",
    "The server did no work for anyone for a while, and then went on.",
    "Every user saw a pause, and some requests missed their deadline.",
    "Look in the log at that time for a compilation, a long step or a blocked event loop.",
)
STALL_OVERLOAD = _stall(
    "stall:overload",
    "warning",
    "Requests missed their deadline on a busy server.",
    "The server was working for others, so the load is more than it can serve in time.",
    "Lower the load, or raise --stall-timeout or --first-token-timeout.",
)
LEFT_HANGING = FindingKind(
    "aftermath:clients-left-hanging",
    "error",
    "Clients got no error when the server was lost, and waited in vain.",
    "After a crash, users wait for their own timeout, and cannot retry on another replica.",
    "Give clients or the gateway a read timeout, and have a failed /health restart the server.",
    check="aftermath",
    replay="outage",
)
NO_FAILOVER = FindingKind(
    "fleet:no-failover",
    "error",
    "The router went on failing new requests long after a replica was lost.",
    "One lost replica costs its share of all requests for as long as it is down.",
    "Have the router retry on another replica, or check health more often than fleet.failover.",
    check="fleet",
    replay="never",
    covered_by="failure_rate",
)
REQUESTS_LOST = FindingKind(
    "fleet:requests-lost",
    "error",
    "Requests were lost while a replica was restarted on purpose.",
    "Every upgrade costs users their answers. A vLLM that is draining aborts each new request.",
    "Take the replica out of the router before it is stopped, and give vLLM a --shutdown-timeout "
    "that is longer than the longest request.",
    check="fleet",
    replay="never",
    covered_by="failure_rate",
)
