"""JSON Schema validation that is safe with any user's schema."""

from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from referencing import Registry

from chaos.protocol.violations import clip

_PROBLEM_BYTES = 300


def schema_problem(schema: Any, value: Any) -> str | None:
    """Why `value` does not fit `schema`. None if it fits, or if the schema cannot be used."""
    try:
        validator = validator_for(schema, default=Draft202012Validator)
        # An empty registry resolves references within the schema and fetches nothing.
        problem = next(iter(validator(schema, registry=Registry()).iter_errors(value)), None)
        if problem is None:
            return None
        validator.check_schema(schema)  # slow, so only before blaming the value
        return clip(f"{problem.json_path}: {problem.message}", _PROBLEM_BYTES)
    except Exception:  # a malformed schema can make the library raise anything
        return None
