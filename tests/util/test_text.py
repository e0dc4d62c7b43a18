import json
import re

import pytest

from chaos.util.text import Redactor, printable, read_text, shorten, slug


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


def test_the_redactor_takes_the_longest_secret_first_and_spares_placeholders():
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


def test_a_short_secret_is_sought_as_a_word_and_spoils_no_body():
    redactor = Redactor(["123"])
    assert redactor.text("key 123, not 1234") == "key [redacted], not 1234"
    plain = {"body": '{"seed": 123, "key": "123"}'}
    assert redactor.values(plain) == {"body": '{"seed": 123, "key": "[redacted]"}'}


def test_a_secret_is_found_when_it_is_escaped_or_cut_off():
    redactor = Redactor(['a+b/"sesame', "same-beginning-one", "same-beginning-two", "Open_Sesame"])
    told = ['a+b/\\"sesame', "a%2Bb%2F%22sesame", "same-beginning-two", "same-beginni"]
    assert [redactor.text(text) for text in told] == ["[redacted]"] * 4
    assert redactor.text(slug("Bad Open_Sesame")) == "bad-[redacted]"


@pytest.mark.parametrize(
    "command", ["::error::x", " \t::add-mask::x", "a ##[error]x", "###vso[x]", "##teamcity[x]"]
)
def test_no_line_is_a_command_to_a_ci_system(command):
    assert not re.search(r"^\s*::|##\w*\[", printable(f"first\n{command}"), re.MULTILINE)
    assert json.loads(printable(json.dumps(command))) == command


def test_what_only_looks_like_one_is_left_alone():
    text = "::1 at::Tensor\n## Steps [1]"
    assert printable(text) == text


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Can't render: Quentin Müller has\ndiabetes, type 2", "can-t-render"),
        ("Bad input 'Quentin Müller has diabetes" + ", and so on" * 40 + "'", "bad-input"),
        ("Quentin Müller has diabetes", "no-message"),
        ("The grammar is not a valid one", "the-grammar-is-not-a-valid"),
        ("response_format type json_schema failed", "response-format-type-json-schema-failed"),
    ],
)
def test_a_signature_ends_where_the_message_repeats_the_request(message, expected):
    prompt = "Quentin Müller has\ndiabetes, type 2. It is not a joke."
    body = {"prompt": prompt, "response_format": {"type": "json_schema"}}
    assert slug(message, request=json.dumps(body)) == expected
