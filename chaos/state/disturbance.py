"""When the server's speed says nothing about the server."""

from chaos.state.history import History


def is_disturbed(history: History, since: float) -> bool:
    """Whether an outage, or a fault that kills or slows it, shows in times reported `since`."""
    ends = [outage.ended for outage in history.outages]
    ends += [
        w.ended for w in history.faults.windows if w.fired.lethal or "stall" in w.fired.excuses
    ]
    # A request reports its times when it ends, which may be well after the fault.
    over_by = since - history.scenario.timeouts.stall
    return any(ended is None or ended >= over_by for ended in ends)
