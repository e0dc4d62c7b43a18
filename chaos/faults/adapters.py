import secrets
from collections.abc import Callable

from chaos.checks.operator_actions import ADAPTER_NOT_SERVED, ADAPTER_STILL_SERVED
from chaos.faults.base import MissedError
from chaos.faults.context import FaultContext
from chaos.faults.controls import LOAD_ADAPTER, UNLOAD_ADAPTER, loaded_adapters
from chaos.faults.operator import (
    UNDO_LIMIT,
    OperatorFault,
    UndoError,
    entrust,
    is_lost,
    send_undoing,
)
from chaos.scenario import Duration
from chaos.state.symptoms import is_shedding, tells_of_pause
from chaos.target.api import Reply
from chaos.target.guardian import Post

_PATIENCE = 10.0


class ReloadAdapter(OperatorFault):
    name = "reload-adapter"
    summary = "Load and unload a copy of a LoRA adapter, then unload the adapter and load it again."
    routes = (LOAD_ADAPTER, UNLOAD_ADAPTER)
    remedy = "Start vLLM with --enable-lora and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"
    excuses = ("no-adapter",)
    lasts = Duration(5)
    _adapter = ""
    # The call that puts the server back as it was, and its withdrawal from the guardian.
    _owed: tuple[Post, Callable[[], None]] | None = None

    def why_unavailable(self, reach: FaultContext) -> str | None:
        if reason := super().why_unavailable(reach):
            return reason
        if not reach.controls.adapters.keys() - {reach.api.model}:
            return "It needs a loaded adapter other than the model under test: use --lora-modules."
        return None

    def aim(self, reach: FaultContext) -> str:
        controls = reach.controls
        if free := sorted(controls.adapters.keys() - controls.unloaded - {reach.api.model}):
            self._adapter = reach.rng.choice(free)
            controls.unloaded.add(self._adapter)
        return self._adapter

    async def inject(self, reach: FaultContext) -> str:
        adapter = self._adapter
        path = (await loaded_adapters(reach.api) or {}).get(adapter)
        if path is None:
            raise MissedError("No adapter was left to unload.")
        # The copy also shows that the files are still there, so that the adapter can come back.
        copy = f"vllm-chaos-{secrets.token_hex(4)}"
        self._owe(reach, _unload(copy))
        if not (await self.call(reach, _load(copy, path))).ok:
            return f"a copy of {adapter}"
        is_served = await self._require_served(reach, copy)
        await self._put_back(reach)
        if not is_served:
            return f"a copy of {adapter}"
        self._owe(reach, _load(adapter, path))
        if (await self.call(reach, _unload(adapter))).ok:
            await self._require_gone(reach, adapter)
        return adapter

    async def heal(self, reach: FaultContext) -> None:
        try:
            await self._put_back(reach)
        finally:
            reach.controls.unloaded.discard(self._adapter)

    def _owe(self, reach: FaultContext, post: Post) -> None:
        self._owed = post, entrust(reach, post)

    async def _put_back(self, reach: FaultContext) -> None:
        if self._owed is None:
            return
        post, withdraw = self._owed
        name, must_be_listed = post.body["lora_name"], post.path == LOAD_ADAPTER
        # Its status says little: a restart or a resolver plugin may have done the work already.
        reply = await send_undoing(reach, post, 2 * UNDO_LIMIT)
        listed = await loaded_adapters(reach.api)
        self._owed = None
        if listed is not None and (name in listed) == must_be_listed:
            withdraw()
            if must_be_listed:
                await self._require_served(reach, name)
        elif await is_lost(reach):
            if reach.server.is_launched:
                withdraw()
        else:
            self.require_success(reach, post, reply)
            if reply.ok:
                kind = ADAPTER_NOT_SERVED if must_be_listed else ADAPTER_STILL_SERVED
                self.report(reach, kind, post.path, f"/v1/models did not follow POST {post.path}.")
            raise UndoError(f"POST {post.path} for {name} did not take effect ({reply}).")

    async def _require_served(self, reach: FaultContext, adapter: str) -> bool:
        reply = await _ask(reach, adapter)
        error = reply.refusal
        if error is None or is_shedding(reply.status, error) or tells_of_pause(error):
            return True
        self.report(reach, ADAPTER_NOT_SERVED, LOAD_ADAPTER, f"A request for it got: {reply}")
        return False

    async def _require_gone(self, reach: FaultContext, adapter: str) -> None:
        # One that is listed now was loaded again by a resolver plugin, as a request asked for it.
        if (await _ask(reach, adapter)).ok:
            listed = await loaded_adapters(reach.api)
            if listed is not None and adapter not in listed:
                evidence = "It is no longer listed, but a request for it was answered."
                self.report(reach, ADAPTER_STILL_SERVED, UNLOAD_ADAPTER, evidence)


async def _ask(reach: FaultContext, adapter: str) -> Reply:
    return await reach.api.one_token(_PATIENCE, {"model": adapter})


def _load(name: str, path: str) -> Post:
    return Post(LOAD_ADAPTER, {"lora_name": name, "lora_path": path})


def _unload(name: str) -> Post:
    return Post(UNLOAD_ADAPTER, {"lora_name": name})
