from collections.abc import Iterator
from functools import partial
from random import Random

from chaos.protocol import Answer, Choice, Violation
from chaos.protocol.tool_rules import is_json_document
from chaos.workloads import fields
from chaos.workloads.base import CHAT, COMPLETIONS, Request, Session, Turn, Verify, Workload
from chaos.workloads.budget import answer_budget
from chaos.workloads.constraints import KINDS, Constraint, constraint_in, random_constraint
from chaos.workloads.markers import new_marker


class Structured(Workload):
    name = "structured"
    compiles_grammars = True
    summary = "Answers bound to a JSON schema, regex, choice or grammar, which they must fit."
    needs = ("json-schema",)
    uses = (*KINDS[1:], "schema-bounds", "structured-completions", "n")

    def session(self, rng: Random) -> Session:
        profile, marker = self.profile, new_marker(rng)
        kind = rng.choice([kind for kind in KINDS if kind in profile.features])
        constraint = random_constraint(rng, profile, kind, marker)
        path = fields.chat_or_completions(profile)
        if "structured-completions" in profile.features and rng.random() < 0.3:
            path = COMPLETIONS
        form = "compact JSON" if constraint.pattern is None else "a short code"
        body = {
            **fields.asking(path, f"Reference {marker}. Make up an example, as {form}."),
            **constraint.fields(profile),
            "max_tokens": answer_budget(profile, rng.choice((12, 256, 256, 256))),
            **fields.delivery(rng),
            **fields.randomness(rng, profile, several=0.15),
            **fields.logprobs(rng, profile, path, share=0.2),
        }
        yield Request(path, body, verify=self._check(constraint, path, body))

    def check_for(self, request: Request, earlier: list[Turn]) -> Verify | None:
        constraint = constraint_in(request.body)
        return self._check(constraint, request.path, request.body) if constraint else None

    def _check(self, constraint: Constraint, path: str, body: fields.Json) -> Verify:
        reasons = path == CHAT and "reasoning" in self.profile.features
        return partial(_misfits, constraint, reasons, "stream" in body)

    def did_its_job(self, answer: Answer) -> bool:
        return any(choice.finish_reason == "stop" and choice.text for choice in answer.choices)


def _is_misplaced(constraint: Constraint, choice: Choice) -> bool:
    """The reasoning is the answer itself, and no content follows."""
    if choice.text.strip() or not choice.reasoning.strip():
        return False
    if constraint.pattern is None:
        return is_json_document(choice.reasoning)
    return not constraint.problem(choice.reasoning)


def _misfits(
    constraint: Constraint, reasons: bool, streamed: bool, answer: Answer
) -> Iterator[Violation]:
    for choice in answer.choices:
        # The grammar starts where the reasoning ends, and a model may stop before that.
        is_bound = bool(choice.reasoning and choice.text) if reasons or choice.reasoning else True
        ended = choice.finish_reason == "stop"
        if ended and _is_misplaced(constraint, choice):
            evidence = f"The content is empty, and the reasoning is {choice.reasoning[:300]!r}."
            yield Violation("structured", "answer-in-reasoning", evidence)
            return
        if ended and is_bound and (problem := constraint.problem(choice.text)):
            after = "-after-streamed-reasoning" if streamed else "-after-reasoning"
            case = after if choice.reasoning else ""
            evidence = f"The answer {choice.text[:300]!r} ended by itself, but {problem}."
            yield Violation("structured", f"breaks-{constraint.kind}{case}", evidence)
            return
