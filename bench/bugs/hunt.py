"""`python -m bench.bugs.hunt [CONFIGURATION...]`: soaks the installed vLLM in several set-ups."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

from bench.bugs import runs
from bench.bugs.environments import RELEASES
from chaos.config.scenario_file import load_scenario
from chaos.faults import FAULTS
from chaos.standin.releases import NEWEST

CONFIGURATIONS = {
    "tiny-cache": "--num-gpu-blocks-override 160",
    "multiprocess-reasoning": (
        "--distributed-executor-backend mp --max-num-batched-tokens 256 --reasoning-parser olmo3"
    ),
    "api-servers": "--api-server-count 2",
    "other-parsers": (
        "--tool-call-parser llama3_json --structured-outputs-config.backend guidance "
        "--no-async-scheduling --scheduling-policy priority"
    ),
}
# It is then full early, evicts all the time, and hides no leak in the engine.
_SMALL_GRAMMAR_CACHE = (("VLLM_XGRAMMAR_CACHE_MB", "16"),)


def soak_for(name, duration):
    """`release` with the faults that leave the server running, since a restart hides leaks."""
    faults = [choice.name for choice in load_scenario("release").faults]
    gentle = [fault for fault in faults if not getattr(FAULTS[fault], "lethal", False)]
    if "multiprocess" not in name:
        gentle.remove("freeze-worker")
    words = ("release", "--duration", duration, "--faults", ",".join(gentle))
    return runs.Soak(name, words, tuple(CONFIGURATIONS[name].split()), _SMALL_GRAMMAR_CACHE)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.bugs.hunt", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CONFIGURATION", help=", ".join(CONFIGURATIONS))
    parser.add_argument("--duration", default="15m", help="of each")
    parser.add_argument("--first-seed", type=int, default=11, help="each has the next")
    parser.add_argument("--out", type=Path, default=Path("runs/hunt"))
    given = parser.parse_args()
    if set(given.names) - set(CONFIGURATIONS):
        parser.error(f"The configurations are {', '.join(CONFIGURATIONS)}.")
    seen = defaultdict(set)
    for seed, name in enumerate(CONFIGURATIONS, given.first_seed):
        if name in (given.names or CONFIGURATIONS):
            folder = given.out / f"{name}-{seed}"
            runs.run(soak_for(name, given.duration), RELEASES[NEWEST], sys.executable, seed, folder)
            print(f"{name}: {runs.verdict(folder)['totals']}", flush=True)
            for found in runs.findings(folder):
                seen[found.signature].add(name)
    for signature, names in sorted(seen.items()):
        print(f"{signature}: {', '.join(sorted(names))}")


if __name__ == "__main__":
    main()
