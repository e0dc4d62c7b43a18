from chaos.standin.vocabulary import Vocabulary


def test_byte_level_names_are_spelled_as_bytes():
    names = {"Ġthe": 0, "Ċ": 1, "ðŁ": 2, "Ń": 3, "<｜end｜>": 4}
    spelled = Vocabulary.from_names(names, 6, ()).spell(range(-1, 8))
    assert spelled == b" the\n\xf0\x9f\xad" + "<｜end｜>".encode()


def test_sentencepiece_names_are_spelled_as_bytes():
    vocabulary = Vocabulary.from_names({"▁the": 0, "<0xF0>": 1, "é": 2}, 3, ())
    assert vocabulary.spell([0, 1, 2]) == b" the\xf0\xc3\xa9"


def test_text_never_turns_into_a_special_token():
    vocabulary = Vocabulary({0: b"<", 1: b"<s", 2: b"<s>"}, 3, special={2})
    assert list(vocabulary.starts(b"<s>")) == [1, 0]
