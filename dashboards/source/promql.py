"""The pieces of PromQL that the panels share. None relies on a recording rule or a job's name."""

UNPLANNED = 'injected="false"'


def of_run(name: str, *matchers: str) -> str:
    return _selector(f"vllm_chaos_{name}", 'run="$run"', *matchers)


def ours(name: str, *matchers: str) -> str:
    return of_run(name, 'replica=~"$replica"', *matchers)


def vllm(name: str) -> str:
    return _selector(f"vllm:{name}", 'instance=~"$server"')


def _selector(name: str, *matchers: str) -> str:
    return f"{name}{{{', '.join(matchers)}}}"


def last(selector: str) -> str:
    """Also once the run is over. A run that was resumed elsewhere counts once, at its new home."""
    newest = f"topk(1, last_over_time({of_run('conductor_start_time_seconds')}[$__range]))"
    return f"(last_over_time({selector}[$__range]) and on (instance) {newest})"


def summed(expression: str, by: str = "") -> str:
    return f"sum by ({by}) ({expression})" if by else f"sum({expression})"


def total(selector: str, by: str = "") -> str:
    """Since the run began, as of the end of the time range."""
    return summed(last(selector), by)


def rate(selector: str, by: str = "") -> str:
    return summed(f"rate({selector}[$__rate_interval])", by)


def steps(selector: str, by: str) -> str:
    """By how much a counter rose in each step of a graph. No rise falls between two steps."""
    return f"({summed(selector, by)} - {summed(f'{selector} offset $__interval', by)})"


def those_above_zero(expression: str, label: str) -> str:
    """If all are zero, one zero that is labelled `none`. Not observed stays empty."""
    return (
        f'({expression} > 0) or on () label_replace(sum({expression}), "{label}", "none", "", "")'
    )


def quantile(share: float, buckets: str) -> str:
    return f"histogram_quantile({share}, {rate(buckets, 'le')})"


SEES_CANCELLATIONS = ours("observing", 'source=~"log|probe"')
# A fault may begin and end between two scrapes, and then only its length shows.
FAULT_WAS_ACTIVE = (
    f"(({steps(ours('fault_seconds_total'), 'replica, fault')} > 0)"
    f" or {summed(ours('faults_active'), 'replica, fault')}) > bool 0"
)
