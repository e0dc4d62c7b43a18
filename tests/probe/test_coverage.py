import subprocess
import sys
from types import SimpleNamespace

from chaos.probe.coverage import kind_of
from chaos.probe.terms import COVERAGE_VARIABLE
from chaos.target.probe import SITE
from tests.harness import clean_env

MODULE = '''\
def jit(function):
    return function.__code__.co_names

@jit
def kernel(x):
    return x

class Scheduler:
    def pick(self, n):
        """Its own words."""
        if n > 0:
            return "some"
        for _ in range(n):
            pass
        return "none"
'''
PROGRAM = """
import vllm_chaos_probe.coverage
from vllm.v1.core.toy import Scheduler, kernel
print(Scheduler().pick(0), Scheduler().pick(0), Scheduler.pick.__doc__, kernel)
"""


def test_branches_are_noted_once_and_the_code_behaves_as_before(tmp_path):
    source = tmp_path / "site/vllm/v1/core/toy.py"
    source.parent.mkdir(parents=True)
    source.write_text(MODULE)
    env = clean_env(PYTHONPATH=f"{SITE}:{tmp_path / 'site'}", XDG_CACHE_HOME=str(tmp_path))
    for folder in source.parents[:3]:
        (folder / "__init__.py").touch()

    def run(**more):
        argv = [sys.executable, "-B", "-c", PROGRAM]
        return subprocess.check_output(argv, env=env | more, text=True, timeout=60)

    # The second time comes from the cache.
    for name in "ab":
        assert run(**{COVERAGE_VARIABLE: str(tmp_path / name)}) == "none none Its own words. ()\n"
        assert (tmp_path / name).read_text().splitlines()[1:] == [
            "module vllm.v1.core.toy 5",
            *(f"branch vllm.v1.core.toy {line}" for line in (1, 9, -11)),
        ]
    assert run() == "none none Its own words. ()\n"
    assert not list((tmp_path / "site").rglob("*.pyc"))


def test_a_step_is_named_by_what_happens_in_it():
    resumed = SimpleNamespace(
        sampling_params=None,
        num_computed_tokens=16,
        lora_request=None,
        prompt_token_ids=[1] * 20,
        prefill_token_ids=[1] * 23,
    )
    step = SimpleNamespace(
        scheduled_new_reqs=[resumed],
        scheduled_cached_reqs=SimpleNamespace(num_output_tokens=[4]),
        finished_req_ids=set(),
        preempted_req_ids={"c"},
        num_scheduled_tokens={"a": 7, "b": 1},
        total_num_scheduled_tokens=8,
        scheduled_spec_decode_tokens={},
        scheduled_encoder_inputs={},
    )
    limits = SimpleNamespace(max_num_seqs=2, max_num_batched_tokens=64)
    assert kind_of(step, limits) == "arrival+cached-prefix+resumption+decode+preemption+full-batch"
