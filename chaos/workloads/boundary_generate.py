import dataclasses
from functools import cached_property
from random import Random

from msgspec.structs import replace

from chaos.core.request_fields import RequestField
from chaos.protocol.generate import SAMPLING, GenerateApi
from chaos.workloads import fields
from chaos.workloads.all_edges import all_edges
from chaos.workloads.base import COMPLETIONS, Request
from chaos.workloads.boundary import Boundary
from chaos.workloads.edges import Edge


class BoundaryGenerate(Boundary):
    """Its edges are made as those of a completion, and then put into this endpoint's form."""

    name = "boundary-generate"
    summary = "The same for /inference/v1/generate, which takes the engine's own sampling options."
    needs = (GenerateApi.name, "completions")
    uses = ()
    adapts_to = ("structured-fields",)
    is_optional = True

    def put_back(self, request: Request, may_be_down: bool = False) -> None:
        super().put_back(dataclasses.replace(request, path=COMPLETIONS), may_be_down)

    @cached_property
    def _fields(self) -> list[RequestField]:
        return self.profile.request_fields.get(GenerateApi.path, [])

    @cached_property
    def _edges(self) -> dict[str, list[Edge]]:
        features = self.profile.features & {"completions", "structured-fields"}
        described = {COMPLETIONS: [_flat(one) for one in self._fields if one.name != SAMPLING]}
        return all_edges(replace(self.profile, features=features, request_fields=described))

    def _request(self, rng: Random, edge: Edge, is_mixed: bool = False) -> Request:
        request = super()._request(rng, edge, is_mixed)
        outer = {"stream", "stream_options", *(one.name for one in self._fields)}
        flat = dict(request.body)
        prompt = flat.pop("prompt")
        if isinstance(prompt, str) and edge.field != "prompt":
            prompt = fields.token_ids(rng, self.profile, 4)
        body = {name: value for name, value in flat.items() if name in outer}
        sampling = {name: value for name, value in flat.items() if name not in outer}
        body |= {"token_ids": prompt, SAMPLING: sampling}
        return dataclasses.replace(
            request, path=GenerateApi.path, body=body, has_unknown_reply=True
        )


def _flat(field: RequestField) -> RequestField:
    """As a field of a completion. The sampling options do not need each other."""
    start = f"{SAMPLING}."
    beside = {
        name.removeprefix(start): value
        for name, value in field.beside.items()
        if "." in name.removeprefix(start)
    }
    name = "prompt" if field.name == "token_ids" else field.name.removeprefix(start)
    return replace(field, name=name, beside=beside)
