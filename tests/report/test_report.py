from pathlib import Path

from chaos.events import Logged
from chaos.protocol import Violation
from chaos.report.progress import Progress
from chaos.report.summary import print_verdict
from chaos.scenario import Waiver
from tests.checks.story import Story, attempt, incident


def test_the_summary_shows_waivers_doubts_and_what_was_not_observed(capsys):
    story = Story(sees=(), waivers=[Waiver("usage:*", "Fixed upstream.")]).busy()
    story.requests(attempt(150, violations=[Violation("usage", "sum", "[bold]\x1b[2J")]))
    print_verdict(story.end("stopped"), Path("runs/1"))
    shown = capsys.readouterr().out
    assert "CancelledErrors: not observed. Pass --server-log" in shown
    assert "WAIVED usage:sum:chat (x1)\n" in shown
    assert "Seen: [bold]\\x1b[2J\n" in shown
    assert "\n  Waived: Fixed upstream.\n" in shown
    assert "Verdict: INCONCLUSIVE\n  The run ended after" in shown


def test_progress_announces_a_finding_once(capsys):
    story = Story()
    progress = Progress(story.run, lambda: 0, Path("run"), "")
    for at in (150, 160):
        story.tell(Logged(at, incident("exception", at)))
        progress.announce(story.events[-1])
    assert capsys.readouterr().out.count("New warning finding exception:KeyError") == 1
