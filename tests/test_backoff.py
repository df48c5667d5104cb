from kernelmesh.backoff import Backoff


def test_waits_double_to_the_limit_and_start_again_after_a_success():
    backoff = Backoff(1.0, 5.0)
    for _ in range(2):
        for most_s in (1, 2, 4, 5, 5):
            assert most_s / 2 <= backoff.next_wait_s() <= most_s
        backoff.reset()


def test_devices_that_fail_together_retry_apart():
    assert len({Backoff(1.0, 5.0).next_wait_s() for _ in range(10)}) > 1
