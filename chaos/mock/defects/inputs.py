"""Defects in which adapter or picture the model is given."""

from chaos.mock.defects.registry import defect
from chaos.mock.job import Job


@defect("wrong-adapter", "A request gets the adapter of another that is running.")
def wrong_adapter(job: Job) -> None:
    own, running = job.generation, (other.generation.adapter for other in job.engine.running)
    own.adapter = next((adapter for adapter in running if adapter != own.adapter), own.adapter)


@defect(
    "ignores-adapter",
    "An adapter's request is answered by the base model.",
    when=lambda generation: generation.adapter,
    lasting=True,
)
def ignores_adapter(job: Job) -> None:
    job.generation.adapter = ""


@defect(
    "damaged-adapter",
    "An adapter has other weights than it had.",
    when=lambda generation: generation.adapter,
    lasting=True,
)
def damaged_adapter(job: Job) -> None:
    job.generation.adapter += " (damaged)"


@defect(
    "wrong-picture",
    "The model sees another picture than the request's.",
    when=lambda generation: generation.pictures,
    lasting=True,
)
def wrong_picture(job: Job) -> None:
    job.generation.pictures = [0]


@defect(
    "dies-on-two-pictures",
    "The engine dies of a request with several pictures.",
    when=lambda generation: len(generation.pictures) > 1,
    lethal=True,
)
def dies_on_two_pictures(job: Job) -> None:
    job.engine.crash_soon(
        "ValueError: Attempted to assign 32 multimodal tokens to 16 placeholders",
        "vllm/model_executor/models/utils.py:461 _merge_multimodal_embeddings raise ValueError(",
    )
