from chaos.text import Redactor, printable, shorten, slug


def test_printable_escapes_what_a_terminal_acts_on():
    assert printable("é\x1b[2J\r\u202e\ud800\t\n") == "é\\x1b[2J\\r\\u202e\\ud800\t\n"


def test_shorten():
    assert [shorten(text, 3) for text in ("abc", "abcd")] == ["abc", "ab…"]


def test_a_slug_leaves_out_what_varies():
    first = slug("Request cmpl-12ab34cd of 'Ann' failed after 3.5 s")
    assert first == slug('Request cmpl-99ff00aa of "Bo" failed after 12 s')
    assert (first, slug("404")) == ("request-of-failed-after-s", "no-message")


def test_the_redactor_takes_the_longest_secret_first_and_spares_short_ones():
    redactor = Redactor(["sesame", "sesame-seed", "EMPTY"])
    assert redactor.text("sesame-seed EMPTY") == "[redacted] EMPTY"
    assert redactor.data(b"\xff sesame") == b"\xff [redacted]"
    plain = {"event": "sesame", "list": [("sesame\ud800", 1)]}
    assert redactor.values(plain, keep={"event"}) == {
        "event": "sesame",
        "list": [["[redacted]\\ud800", 1]],
    }


def test_a_secret_that_is_not_utf8_is_redacted_too():
    assert Redactor(["sesame\udcff"]).data(b"a sesame\xff") == b"a [redacted]"
