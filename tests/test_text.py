import pytest

from chaos.text import Redactor, printable, read_text, shorten, slug


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_text_is_read_however_it_was_saved(tmp_path, encoding, mark):
    (tmp_path / "file").write_bytes(f"{mark}key = é\r\n".encode(encoding))
    assert read_text(tmp_path / "file", 1024) == "key = é\r\n"


def test_a_file_past_its_limit_is_refused(tmp_path):
    (tmp_path / "file").write_bytes(b"x" * 1025)
    with pytest.raises(OSError, match="limit of 1 KB"):
        read_text(tmp_path / "file", 1024)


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
