"""One page that ends a command of several runs, for the terminal and as Markdown."""

from typing import NamedTuple

from rich.text import Text

from chaos.evaluate.verdict import Result
from chaos.report.markdown import plain_text
from chaos.report.progress import plain_console
from chaos.report.words import STYLES, clipped, one_line

_MAX_BULLETS, _LONGEST_LINE = 25, 400


class Bullet(NamedTuple):
    line: str
    details: tuple[str, ...] = ()


class AnswerPage(NamedTuple):
    command: str
    answer: str
    result: Result
    why: list[str]
    # The most important first. Empty ones are left out.
    sections: dict[str, list[Bullet]]


def _shown(page: AnswerPage) -> list[tuple[str, list[Bullet]]]:
    def first(bullets: list[Bullet]) -> list[Bullet]:
        more = len(bullets) - _MAX_BULLETS
        return bullets[:_MAX_BULLETS] + [Bullet(f"And {more:,} more.")] * (more > 0)

    return [(title, first(bullets)) for title, bullets in page.sections.items() if bullets]


def print_page(page: AnswerPage) -> None:
    """The answer comes last, where a terminal leaves it in sight."""
    console = plain_console()
    for title, bullets in reversed(_shown(page)):
        console.print(Text(f"\n{title}", "bold"))
        for line, details in bullets:
            console.print(f"  {clipped(one_line(line), _LONGEST_LINE)}")
            for detail in details:
                console.print(f"    {clipped(one_line(detail), _LONGEST_LINE)}")
    answer = page.answer, STYLES[page.result]
    console.print(Text.assemble(f"\n{page.command.capitalize()}: ", answer))
    for line in page.why:
        console.print(f"  {one_line(line)}")


def render_page(page: AnswerPage) -> str:
    blocks = [f"## vllm-chaos {page.command}: {page.answer}", " ".join(map(plain_text, page.why))]
    for title, bullets in _shown(page):
        lines = []
        for line, details in bullets:
            lines += [f"- {plain_text(line)}", *(f"  - {plain_text(one)}" for one in details)]
        blocks += [f"### {title}", "\n".join(lines)]
    return "\n\n".join(blocks) + "\n"
