"""vLLM 0.33 also wants each request's place in a step's output."""

from __future__ import annotations

from typing import Any

from vllm.v1.outputs import ModelRunnerOutput

from . import runner, v0_34


class Runner(runner.Runner):
    def blank_output(self, request_ids: list[str]) -> Any:
        return ModelRunnerOutput(request_ids, {name: at for at, name in enumerate(request_ids)})


class StandinWorker(v0_34.StandinWorker):
    runner_class = Runner
