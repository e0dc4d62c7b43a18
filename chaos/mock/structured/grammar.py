"""An EBNF grammar without recursion is a regular expression in another notation."""

import re

from chaos.mock.bodies import decode
from chaos.mock.refusal import require
from chaos.mock.structured.regex import MAX_PATTERN_LENGTH

_RULE_START = re.compile(r"^[ \t]*([\w-]+)[ \t]*::=", re.MULTILINE)
_SYMBOL = re.compile(
    r'(?P<literal>"(?:[^"\\]|\\.)*")|(?P<same>\[(?:[^\]\\]|\\.)+\]|[|()?*+]|\{[0-9,]+\})'
    r"|(?P<rule>[\w-]+)|\s+|#.*|(?P<stray>.)"
)


def grammar_as_regex(grammar: str) -> str:
    too_long = f"The grammar, written out, is over {MAX_PATTERN_LENGTH} characters."
    require(len(grammar) <= MAX_PATTERN_LENGTH, too_long)
    _, *parts = _RULE_START.split(grammar)
    rules = dict(zip(parts[::2], parts[1::2], strict=True))

    def expand(name: str, within: tuple[str, ...]) -> str:
        require(name in rules, f"Invalid grammar: the rule {name!r} is not defined.")
        require(name not in within, "The mock does not support recursive grammars.")
        pattern = ""
        for symbol in _SYMBOL.finditer(rules[name]):
            require(not symbol["stray"], f"Invalid grammar: unexpected {symbol[0]!r}.")
            if symbol["literal"]:
                pattern += f"(?:{re.escape(decode(symbol[0], str))})"
            elif symbol["rule"]:
                pattern += f"(?:{expand(symbol[0], (*within, name))})"
            else:
                pattern += symbol["same"] or ""
            require(len(pattern) <= MAX_PATTERN_LENGTH, too_long)
        require(pattern, f"Invalid grammar: the rule {name!r} is empty.")
        return pattern

    return expand("root", ())
