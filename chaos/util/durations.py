"""Durations as people write them: `20ms`, `90s`, `1h30m`, `3d`."""

import re

_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(ms|s|m|h|d) ?"
LONGEST = 366 * 86400


def parse_duration(text: str) -> float:
    """Seconds in `text`. A bare number is refused, since `72` may well mean hours."""
    spelled = text.strip().lower()
    if spelled == "0":
        return 0.0
    if not re.fullmatch(f"(?:{_PART})+", spelled):
        raise ValueError(f"{text!r} is not a duration. {_likely_fix(spelled)}")
    seconds = sum(float(count) * _SECONDS_IN[unit] for count, unit in re.findall(_PART, spelled))
    if seconds > LONGEST:
        raise ValueError(f"{text!r} is longer than the limit of 366d.")
    return float(seconds)


def _likely_fix(spelled: str) -> str:
    if re.fullmatch(r"[0-9.]+", spelled):
        return f'Add a unit, as in "{spelled}s" or "{spelled}h".'
    if wordy := re.fullmatch(r"([0-9.]+) *(?:(mill)|(s)ec|(m)in|(h)(?:ou)?r|(d)ay)[a-z]*", spelled):
        unit = next(filter(None, wordy.groups()[1:])).replace("mill", "ms")
        return f'Did you mean "{wordy[1]}{unit}"?'
    return 'Write it like "500ms", "90s", "1h30m" or "3d".'


def format_latency(seconds: float) -> str:
    """Three significant digits."""
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.3g}ms"
    return f"{seconds:.3g}s" if seconds < 99.95 else f"{seconds:.0f}s"


def format_duration(seconds: float) -> str:
    """The two largest units of `seconds`."""
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 9.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    left = round(seconds)
    parts: list[str] = []
    for unit in "dhms":
        count, left = divmod(left, int(_SECONDS_IN[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])
