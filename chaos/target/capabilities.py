"""What a server supports, and what each reply to a feature probe says about that."""

import json
from dataclasses import dataclass, field

from chaos.core.calibration import Calibration
from chaos.core.media import Media
from chaos.events import FeatureTrial
from chaos.protocol import Answer, Choice, FeatureProbe
from chaos.target.api import Reply
from chaos.target.feature_probes import leaves_room
from chaos.target.refusals import says_out_of_vocabulary, says_unsupported
from chaos.util.text import shorten
from chaos.wire import Profile
from chaos.workloads import WORKLOADS

ASSUMED_CONTEXT_LENGTH = 2048
UNPARSED_REASONING = "unparsed-reasoning"
# How many token ids the workloads draw from: the first of these that the vocabulary has.
TOKEN_ID_COUNTS = (4000, 1000, 250, 25)
_STILL_REASONING = (
    "The model reasoned until the trial's tokens ran out. Shorten its reasoning with --extra-body."
)
UNTRIED = "It was not tried, since the server went down on an earlier trial."


@dataclass
class Capabilities:
    """What the feature probes have shown."""

    features: set[str] = field(default_factory=set)
    # For each missing feature, what the server said and what would enable it.
    lacks: dict[str, str] = field(default_factory=dict)
    # For comparing servers: what each trial itself showed, with nothing assumed.
    trials: dict[str, FeatureTrial] = field(default_factory=dict)
    max_logprobs: int = 0
    context_length: int = ASSUMED_CONTEXT_LENGTH
    raw_logits: bool = False
    token_ids: int = TOKEN_ID_COUNTS[0]
    # The server went down on one probe twice, and each further one could cost a restart.
    gave_up: bool = False
    calibration: Calibration | None = None
    media: Media = field(default_factory=Media)

    def profile(self, model: str) -> Profile:
        length, features = self.context_length, frozenset(self.features)
        return Profile(
            model,
            length,
            self.max_logprobs,
            features,
            token_ids=self.token_ids,
            calibration=self.calibration,
            media=self.media,
        )

    def leave_untried(self, feature: str) -> None:
        """The run has failed by now. Its workloads still run, in their plainest form."""
        if any(feature in kind.needs and not kind.is_optional for kind in WORKLOADS):
            self.features.add(feature)
        else:
            self.lacks[feature] = UNTRIED

    def note(self, probe: FeatureProbe, reply: Reply, answer: Answer) -> None:
        lack = f"{probe.remedy} (It said {shorten(str(reply), 160)})"
        if probe.is_invalid:
            present, lack = not reply.ok, f"{probe.remedy} (It ignored the field.)"
        elif says_unsupported(reply.refusal) or says_out_of_vocabulary(reply.refusal):
            present = False
        elif self.features.intersection(probe.unexpected_with):
            present = reply.ok
        elif not reply.ok:
            # A server that fails here has a defect for the load to show, not a lack.
            present = not probe.shows or bool(probe.remedy and reply.failure != "timeout")
        elif probe.feature == "tools" and not leaves_room(self.profile(""), answer):
            present, lack = False, "Raise vLLM's --max-model-len: a tool leaves no room to answer."
        else:
            present = not probe.shows or any(map(probe.shows, answer.choices))
            # A broken promise is a defect too.
            if self.features.intersection(probe.promised_with):
                present |= any(choice.text.strip() for choice in answer.choices)
            lack = f"{probe.remedy} (Its answer showed no sign of it.)"
            if any(map(_is_still_reasoning, answer.choices)):
                lack = _STILL_REASONING
        if present:
            self.features.add(probe.feature)
        else:
            self.lacks[probe.feature] = lack
        # A server that loses this one has got better.
        if probe.feature != UNPARSED_REASONING:
            if not present:
                self.trials[probe.feature] = _failed_trial(probe, reply, lack)
            elif reply.ok or probe.is_invalid:
                self.trials[probe.feature] = FeatureTrial("works")


def _failed_trial(probe: FeatureProbe, reply: Reply, reason: str) -> FeatureTrial:
    if reply.failure == "timeout":
        return FeatureTrial("no answer", f"It got {reply}.")
    is_refused = 400 <= (reply.status or 0) < 408 or reply.status in (413, 422, 501)
    if not is_refused and probe.body and not callable(probe.body):
        reason += f" The request had {shorten(json.dumps(probe.body), 160)}."
    return FeatureTrial("refused" if is_refused else "no effect", reason.strip())


def _is_still_reasoning(choice: Choice) -> bool:
    said_more = choice.text or choice.tool_calls
    return bool(choice.reasoning) and choice.finish_reason == "length" and not said_more
