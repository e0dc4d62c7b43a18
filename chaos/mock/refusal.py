"""Errors in the shape that vLLM sends them."""

from typing import Any

_TYPES = {404: "NotFoundError", 500: "InternalServerError", 503: "Service Unavailable"}


class RefusalError(Exception):
    """A request that gets an error instead of an answer."""

    def __init__(self, message: str, param: str | None = None, status: int = 400) -> None:
        super().__init__(message)
        self.param = param
        self.status = status

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "BadRequestError")
        message = str(self)[:1000].encode(errors="replace").decode()
        return {
            "error": {"message": message, "type": kind, "param": self.param, "code": self.status}
        }


class LateRefusalError(RefusalError):
    """One that vLLM notices only after a stream's 200, and so sends as an event."""


class UnsupportedError(RefusalError):
    """The request is valid, but not for this model."""


def server_error() -> RefusalError:
    return RefusalError("The server had an error while processing your request.", status=500)


def require(condition: object, message: str, param: str | None = None) -> None:
    if not condition:
        raise RefusalError(message, param)
