"""Which sources of evidence can be read."""

from chaos.events import LogChecked, Source, SourceStatus


class Sources:
    def __init__(self) -> None:
        self.status: dict[Source, SourceStatus] = {}
        self.ever_seen: set[Source] = set()
        self.log_checked: LogChecked | None = None

    @property
    def show_cancellations(self) -> bool:
        return bool(self.ever_seen & {"log", "probe"})

    @property
    def show_deaths(self) -> bool:
        """Requests alone do not show one: a gateway may hold or retry them through a restart."""
        return bool(self.ever_seen & {"log", "process", "metrics", "probe"})

    def sees(self, source: Source) -> bool:
        if source == "log" and self.log_checked and not self.log_checked.is_servers:
            return False
        return source in self.status and self.status[source].seeing

    def observe(self, event: SourceStatus | LogChecked) -> None:
        if isinstance(event, SourceStatus):
            self.status[event.source] = event
            if self.sees(event.source):
                self.ever_seen.add(event.source)
            return
        self.log_checked = event
        if event.is_servers:
            self.ever_seen.add("log")
        elif event.never_was:
            self.ever_seen.discard("log")
