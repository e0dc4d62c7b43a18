"""Which of its defects a run has found, and at which second of load."""

from itertools import islice

from bench.bugs.defects import defects_of, fits
from chaos.core.known_defects import known_defects
from chaos.evaluate.evaluator import Evaluator
from chaos.events import RunEnded, Tally
from chaos.store.journal import read_journal
from chaos.store.read_only import has_events


class Score:
    """It follows a run's journal, so it serves for a live run as for a stored one."""

    def __init__(self, soak, folder):
        self._soak, self._defects = soak, defects_of(soak)
        self._journal = folder / "journal.sqlite"
        self._evaluator, self._events = Evaluator(), 0
        # By title. A find gets the time of the next tally, which is up to 2 s late.
        self.seconds = {}
        self._untimed = []
        self._clock = self._served = 0.0
        self._ending = None

    @property
    def has_all(self):
        return len(self.seconds) == len(self._defects)

    @property
    def is_done(self):
        """A run that was interrupted before it had them all has missed nothing."""
        return bool(self._ending) and (self.has_all or self._ending in ("completed", "gave-up"))

    def catch_up(self):
        events = read_journal(self._journal) if has_events(self._journal) else ()
        for event in islice(events, self._events, None):
            self._events += 1
            self._observe(event)
        return self

    def unexplained(self):
        """The findings that are neither among its defects nor known to the tester."""
        matches = [match for defect in self._defects for match in defect.matches]
        matches += [match for defect in known_defects().values() for match in defect.match]
        findings = self._evaluator.findings()
        return [one for one in findings if not (one.known or self._fits(matches, one))]

    def _fits(self, matches, finding):
        load = self._evaluator.replica(0).history.load
        return fits(matches, finding, self._soak.server.options, load.workloads if load else ())

    def _observe(self, event):
        self._evaluator.observe(event)
        findings = self._evaluator.findings()
        for defect in self._defects:
            if defect.title not in self.seconds and any(
                self._fits(defect.matches, finding) for finding in findings
            ):
                self.seconds[defect.title] = self._served
                self._untimed.append(defect.title)
        if isinstance(event, Tally | RunEnded) and not event.replica:
            self._advance(event.load_seconds)
        if isinstance(event, RunEnded):
            self._ending = event.ending

    def _advance(self, clock):
        """The run's clock goes on through an outage that no fault caused."""
        if not self._evaluator.replica(0).history.outage:
            self._served += max(0.0, clock - self._clock)
        self._clock = max(self._clock, clock)
        self.seconds |= dict.fromkeys(self._untimed, self._served)
        self._untimed = []
