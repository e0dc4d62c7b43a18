"""Several workers, several engines, and caches that move."""

import json

import pytest

from chaos.target.address import free_port
from tests.harness import wait_until
from tests.real.emulator.serving import emulator, prompt_of

pytestmark = [pytest.mark.vllm, pytest.mark.full]
PROMPTS = [prompt_of(length) for length in (1, 17, 40, 150)]


def test_tensor_parallelism(tmp_path):
    with emulator(tmp_path, "-tp", 2) as server:
        server.assert_as_transformers(*server.together(PROMPTS))
        assert "Worker_TP1" in server.run.output


def test_data_parallelism(tmp_path):
    def served(engine):
        return server.metric("vllm:generation_tokens_total", engine=engine)

    with emulator(tmp_path, "--data-parallel-size", 2, "--api-server-count", 1) as server:
        server.assert_as_transformers(*server.together(PROMPTS * 2))
        wait_until(lambda: served("0") and served("1"))


def test_cpu_offloading_and_sleep(tmp_path):
    small_cache = ["--block-size", 16, "--num-gpu-blocks-override", 16, "--max-model-len", 200]
    options = [*small_cache, "--kv-offloading-size", 0.05, "--enable-sleep-mode"]
    with emulator(tmp_path, *options, VLLM_SERVER_DEV_MODE="1") as server:
        # Each prompt pushes the one before out of the device's cache.
        answers = [server.greedy(prompt_of(170, seed), tokens=4) for seed in (0, 1, 2, 0, 1)]
        server.assert_as_transformers(*answers)
        wait_until(lambda: server.metric("vllm:external_prefix_cache_hits_total") >= 160)

        assert server.post("/sleep").status_code == server.post("/wake_up").status_code == 200
        server.assert_as_transformers(server.greedy(prompt_of(170, 1), tokens=4))


def test_prefill_and_decode_over_nixl(tmp_path):
    def start(name):
        (tmp_path / name).mkdir()
        config = {"kv_connector": "NixlConnector", "kv_role": "kv_both", "kv_buffer_device": "cpu"}
        options = ["--kv-transfer-config", json.dumps(config)]
        return emulator(tmp_path / name, *options, VLLM_NIXL_SIDE_CHANNEL_PORT=str(free_port()))

    with start("prefill") as prefill, start("decode") as decode:
        prompt = prompt_of(150)
        first = prefill.greedy(prompt, tokens=1, kv_transfer_params={"do_remote_decode": True})
        answer = decode.greedy(prompt, kv_transfer_params=first.reply["kv_transfer_params"])
        decode.assert_as_transformers(answer)
        wait_until(lambda: decode.metric("vllm:nixl_bytes_transferred_sum") > 0)
