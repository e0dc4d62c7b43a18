import math
import re
from array import array

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chaos.standin.model import ModelAnswer
from chaos.standin.request import Grammar, SamplingRequest
from tests.standin.toy import END, MODEL, VOCABULARY, generate, mask_of, text_of, turn

ORDER = turn("Repeat this word: river")


def test_free_text_ends_by_itself_on_whole_characters_split_over_tokens():
    answers = [generate(f"Story {number}", limit=1000) for number in range(20)]
    assert {answer[-1] for answer in answers} == {END}
    assert len({text_of(answer) for answer in answers}) == 20
    assert any(0x80 <= token < 0x100 for answer in answers for token in answer)


@pytest.mark.parametrize("lead", [0xC3, 0xE0, 0xED, 0xF0, 0xF4])
def test_a_character_that_the_prompt_began_is_finished(lead):
    context, answer = array("i", [lead]), ModelAnswer(MODEL, SamplingRequest(1))
    for _ in range(1 if lead < 0xE0 else 2 if lead < 0xF0 else 3):
        context.append(answer.next_token(context, None)[0])
    assert len(VOCABULARY.spell(context).decode()) == 1


def test_the_seed_matters_only_when_sampling():
    def answers(**sampling):
        return {tuple(generate(turn("Hi"), seed=seed, **sampling)) for seed in (1, 1, 2, 3)}

    assert len(answers(temperature=1)) == 3
    assert len(answers(temperature=0) | answers(temperature=1, top_k=1)) == 1


def test_an_answer_resumed_at_any_token_goes_on_the_same():
    prompt = turn('<tools>\n{"name": "f", "parameters": {"required": ["a"]}}\n</tools>')
    for seed in range(8):
        whole = generate(prompt, seed=seed, temperature=1, limit=60)
        request = SamplingRequest(len(prompt), seed=seed, temperature=1)
        for at, token in enumerate(whole):
            context = array("i", [*prompt.encode(), *whole[:at]])
            assert ModelAnswer(MODEL, request).next_token(context, None)[0] == token


def test_min_tokens_holds_the_end_back():
    assert generate(ORDER) == [*b"river", END]
    longer = generate(ORDER, min_tokens=30)
    assert longer[:5] == list(b"river")
    assert len(longer) > 30


def test_allowed_tokens_bias_and_bad_words_are_honoured():
    assert set(generate("x", limit=30, allowed_tokens=frozenset(b"ab"))) == set(b"ab")
    assert set(generate("x", limit=30, logit_bias={7: 100})) == {7}
    assert END not in generate(ORDER, logit_bias={END: -100})
    censored = text_of(generate(ORDER, bad_words=[list(b"iv")]))
    assert censored.startswith("ri")
    assert "iv" not in censored[:3]


def test_the_grammar_outranks_rules_that_contradict_it():
    rules = {"min_tokens": 5, "allowed_tokens": frozenset({9})}
    assert generate("x", grammatical=lambda _: [END], **rules) == [END]


def test_an_open_ended_grammar_is_left_soon():
    def quoted(output):
        quotes = output.count(ord('"'))
        return [[ord('"')], range(32, 127), [END]][quotes]

    for seed in range(30):
        tokens = generate("x", seed=seed, temperature=1, grammar=Grammar(), grammatical=quoted)
        assert re.fullmatch('"[^"]{0,40}"', text_of(tokens))


TOKENS = st.integers(0, VOCABULARY.size - 1)
ODD_TOKENS = st.integers(-3, VOCABULARY.size + 3)


@settings(derandomize=True, database=None, max_examples=120, deadline=None)
@given(
    context=st.lists(ODD_TOKENS, min_size=1, max_size=6),
    grammatical=st.none() | st.lists(TOKENS, max_size=3),
    request=st.builds(
        SamplingRequest,
        prompt_length=st.just(1),
        seed=st.integers(),
        temperature=st.sampled_from([0, 1e-300, 1, math.inf, math.nan]),
        top_k=st.integers(-1, 2**70),
        top_p=st.floats(0, 1) | st.just(math.nan),
        min_p=st.floats(0, 1) | st.just(math.nan),
        allowed_tokens=st.frozensets(ODD_TOKENS, max_size=3),
        logit_bias=st.dictionaries(ODD_TOKENS, st.floats(), max_size=3),
        bad_words=st.lists(st.lists(ODD_TOKENS, max_size=2), max_size=2),
    ),
)
def test_any_parameters_give_a_token_within_the_grammar(context, grammatical, request):
    mask = None if grammatical is None else mask_of(grammatical)
    token, odds = ModelAnswer(MODEL, request).next_token(array("i", context), mask)
    assert token in (grammatical or range(VOCABULARY.size))
    assert -100 < odds.logprob(token) < 0


def test_it_ends_where_a_grammar_would_let_it_spell_a_tag():
    def grammatical(output):
        return [END, ord("<")] if output else [ord("a")]

    answers = (generate("Hi", grammatical=grammatical, seed=n, temperature=1) for n in range(40))
    assert set(map(text_of, answers)) == {"a"}
