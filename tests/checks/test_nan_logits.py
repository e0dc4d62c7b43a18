import pytest

from chaos.events import ServerSample
from chaos.monitors.metrics import parse_metrics
from chaos.monitors.recorder import Recorder
from tests.checks.story import Story


@pytest.mark.parametrize(
    ("counts", "expected"),
    [([None, None], 0), ([7, 7], 0), ([0, 2, 2, 3], 3), ([7, 0, 7, 8], 1)],
)
def test_only_a_rise_during_the_run_counts(counts, expected):
    samples = (ServerSample(101 + at, corrupted=count) for at, count in enumerate(counts))
    assert Story().tell(*samples).evaluator.count("nan-logits") == expected


def test_a_rise_just_before_the_end_is_kept():
    recorder = Recorder()
    for at, count in enumerate((b"0.0", b"2.0")):
        recorder.record(parse_metrics(b'vllm:corrupted_requests_total{engine="0"} ' + count, at))
    assert recorder.evaluator.count("nan-logits") == 2
