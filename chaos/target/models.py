"""Picks the model to test from a server's /v1/models."""

from chaos.target.api import Reply
from chaos.util.errors import UsageError, did_you_mean


def choose_model(listing: Reply, wanted: str | None) -> tuple[str, int | None]:
    """The model to ask for, and its context length if the server states it."""
    entries = listing.json().get("data")
    models = {
        entry["id"]: entry.get("max_model_len")
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict) and isinstance(entry.get("id"), str)
    }
    if wanted and models and wanted not in models:
        raise UsageError(f"The server has no model {wanted!r}. {did_you_mean(wanted, models)}")
    model = wanted or next(iter(models), None)
    if model is None:
        raise UsageError("The server's /v1/models lists no model. Check the URL, or pass --model.")
    length = models.get(model)
    return model, length if isinstance(length, int) and length > 0 else None
