from dataclasses import replace
from random import Random

import pytest

from chaos.config.settings import settings_from
from chaos.core.options import Options
from chaos.events import Simulator
from chaos.hunt.rounds import with_operator_routes
from chaos.hunt.setups import DIMENSIONS, all_pairs, next_setup, setup_of


def chosen(simulator, count, refuses=lambda setup: False):
    served, refused = [], []
    for number in range(count):
        setup = next_setup(Random(number), simulator, served, refused)
        (refused if refuses(setup) else served).append(setup)
    return served, refused


@pytest.mark.parametrize("simulator", DIMENSIONS)
def test_few_setups_cover_most_pairs(simulator):
    served, _ = chosen(simulator, 60)
    covered, pairs = set().union(*(setup.pairs for setup in served)), all_pairs(simulator)
    assert covered <= pairs
    assert len(covered) > 0.8 * len(pairs)


def test_a_choice_that_vllm_refuses_is_soon_avoided():
    _, refused = chosen("emulator", 40, lambda setup: "policy=priority" in setup.choices)
    # By chance, over half would have it.
    assert 0 < len(refused) <= 12


def test_a_setup_names_what_is_special_and_keeps_json_whole():
    setup = setup_of("emulator", model="llama", speculation="ngram")
    assert str(setup) == "emulator speculation=ngram"
    assert setup.arguments[:3] == [
        "tiny",
        "--speculative-config",
        '{"method": "ngram", "num_speculative_tokens": 3}',
    ]


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        ("--host 127.0.0.1", {"VLLM_SERVER_DEV_MODE", "VLLM_ALLOW_RUNTIME_LORA_UPDATING"}),
        ("--host 127.0.0.1 --api-server-count 2", {"VLLM_SERVER_DEV_MODE"}),
        ("--host 0.0.0.0", set()),
    ],
)
def test_the_operators_routes_are_opened_only_on_loopback(options, variables):
    settings = settings_from(
        Options(server_command=["vllm", "serve", *options.split(), "--port", "1"]), {}
    )
    assert with_operator_routes(settings).env == settings.env
    simulated = replace(settings, simulator=Simulator("emulator"), env={})
    assert set(with_operator_routes(simulated).env) == variables
