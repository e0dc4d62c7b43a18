import pytest

from chaos.util.durations import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("20ms", 0.02),
        ("1.5s", 1.5),
        (" 1H 30m ", 5400),
        ("1m5ms", 60.005),
        ("3 d", 259200),
    ],
)
def test_parse(text, seconds):
    assert parse_duration(text) == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("72", '"72s" or "72h"'),
        ("5 minutes", '"5m"'),
        ("9 milliseconds", '"9ms"'),
        ("2hrs", '"2h"'),
        ("367d", "limit of 366d"),
        *[(text, "Write it like") for text in ("", "-1s", "1,5h", "1:30", "1h30", "inf", "1e3s")],
    ],
)
def test_a_mistake_names_its_fix(text, fix):
    with pytest.raises(ValueError, match=fix):
        parse_duration(text)


def test_format():
    seconds = [0, 0.02, 0.9999, 1.25, 9.96, 59.6, 3605, 5400, 90000]
    shown = ["0s", "20ms", "1s", "1.2s", "10s", "1m", "1h", "1h30m", "1d1h"]
    assert list(map(format_duration, seconds)) == shown
