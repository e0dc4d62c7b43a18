import asyncio
import itertools
import os
import threading
import time
from types import SimpleNamespace

# The call that meets the defect.
UNLUCKY = 6


class AsyncEngineDeadError(RuntimeError):
    pass


class AsyncLLMEngine:
    def __init__(self, args):
        if args.model == "broken":
            raise ValueError("The weights do not fit.")
        self.model_config = SimpleNamespace(max_model_len=args.max_model_len)
        self.output_handler = None
        self._defect = args.model
        self._numbers = itertools.count(1)
        self._cause = None
        self._is_frozen = False
        self._busy_until = 0
        self._prompts = {}

    @classmethod
    def from_engine_args(cls, args):
        return cls(args)

    @property
    def errored(self):
        return bool(self._cause or (self.output_handler and self.output_handler.done()))

    @property
    def dead_error(self):
        error = AsyncEngineDeadError("Background loop has errored already.")
        error.__cause__ = self._cause
        return error

    def shutdown(self):
        pass

    async def generate(self, prompt, params, request_id):
        number = next(self._numbers)
        if self._defect == "bound-to-a-loop" and self.output_handler is None:
            self.output_handler = asyncio.ensure_future(asyncio.Event().wait())
        if number == 1:
            self._first_prompt = prompt
        count = min(8, params.max_tokens)
        words = prompt.split()
        for made in range(1, count + 1):
            await asyncio.sleep(0.002)
            if number == UNLUCKY:
                await self._go_wrong(request_id)
            if self._is_frozen:
                await asyncio.Event().wait()
            await asyncio.sleep(max(0, self._busy_until - time.monotonic()))
            if self.errored:
                raise self.dead_error
            is_mixed_up = self._defect == "mixes-up" and number > 1
            text = self._first_prompt if is_mixed_up else " ".join(words[:made])
            choice = SimpleNamespace(text=text, token_ids=[7] * made)
            yield SimpleNamespace(request_id=request_id, outputs=[choice], finished=made == count)

    async def _go_wrong(self, request_id):
        if self._defect == "dies":
            try:
                self._prompts[request_id]
            except KeyError as error:
                self._cause = error
        elif self._defect == "raises":
            raise ZeroDivisionError("no tokens left")
        elif self._defect == "crashes":
            os._exit(7)
        elif self._defect == "freezes":
            self._is_frozen = True
        elif self._defect == "compiles":
            self._busy_until = time.monotonic() + 10
        elif self._defect == "forgets-a-call":
            await asyncio.Event().wait()
        elif self._defect == "blocks-a-thread":
            threading.Event().wait()
