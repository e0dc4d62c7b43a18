import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux stamps the packets")


def test_a_chunk_is_timed_by_its_arrival_however_late_it_is_read(driver):
    sent, told, read = driver.late_read()
    # The two clocks are read one after the other, which a busy host may hold up.
    assert sent - 0.1 < told < read - 0.1


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_the_clock_does_not_reach_the_timings(driver, step):
    _, told, read = driver.late_read(step)
    assert read <= told < read + 60


def test_the_loop_reads_between_slices_and_every_user_gets_one(driver):
    users, iterations = zip(*driver.work_in_slices(5), strict=True)
    assert sorted(users) == [0, 1, 2, 3, 4]
    assert len(set(iterations)) == 5
