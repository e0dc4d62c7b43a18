"""Defects in stored and background Responses."""

from itertools import repeat

from chaos.mock.bodies import ResponsesBody
from chaos.mock.defects.registry import defect, rewrite
from chaos.mock.events import STEP, Events, Json
from chaos.mock.generation import Generation
from chaos.mock.job import Job, Storing


def _is_response(generation: Generation) -> bool:
    return generation.api == "responses"


def _is_polled(generation: Generation) -> bool:
    body = generation.body
    return isinstance(body, ResponsesBody) and bool(body.background) and not body.stream


def _plant(name: str, description: str, storing: Storing) -> None:
    def act(job: Job) -> None:
        job.storing = storing

    defect(name, description, when=_is_response)(act)


def _emptied(response: Json) -> Json:
    return response | {"output": []}


def _renamed(response: Json) -> Json:
    return response | {"id": "resp_other"}


def _completed(response: Json) -> Json:
    return response | {"status": "completed"} if response["status"] == "incomplete" else response


_plant("stored-text-lost", "A fetched Response has no output.", Storing(fetched=_emptied))
_plant("stored-wrong-id", "A fetch gives another Response.", Storing(fetched=_renamed))
_plant("stored-wrong-status", "An incomplete Response is completed.", Storing(fetched=_completed))
_plant("stored-event-skipped", "A fetched stream lacks its first event.", Storing(events_skipped=1))
_plant("stored-history-lost", "A continued Response starts anew.", Storing(keeps_history=False))
_plant("stored-cancel-ignored", "A cancelled Response goes on.", Storing(obeys_cancel=False))


@defect("stored-unasked", "A Response is kept despite store: false.", when=_is_response)
def stored_unasked(job: Job) -> None:
    if isinstance(body := job.generation.body, ResponsesBody):
        body.store = True


@rewrite("background-stuck", "A background Response stays queued.", _is_polled)
def background_stuck(_: Generation, events: Events) -> Events:
    return repeat(STEP)
