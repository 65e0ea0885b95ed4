import threading
from itertools import count

import pytest

from ranking.core.system.threads import read_ahead, tasks_in_threads


def test_results_come_in_order_though_the_first_task_ends_last():
    second_has_ended = threading.Event()

    def task(number):
        assert second_has_ended.wait(60) if number == 0 else not second_has_ended.set()
        return number

    assert list(tasks_in_threads(task, range(9), threads=2)) == list(range(9))


@pytest.mark.parametrize("ahead", [1, 3])
def test_reading_goes_so_far_ahead_and_ends_with_its_consumer(ahead):
    taken, is_far_enough, threads = [], threading.Event(), set()

    def items():
        for number in count():
            taken.append(number)
            threads.add(threading.current_thread())
            if number == ahead:
                is_far_enough.set()
            yield number

    coming = read_ahead(items(), ahead)
    assert next(coming) == 0
    assert is_far_enough.wait(60)
    coming.close()
    assert len(taken) == 1 + ahead
    assert not any(thread.is_alive() for thread in threads)


def test_all_items_before_an_error_arrive_even_false_ones():
    def items():
        yield from (None, {}, 0)
        raise KeyError

    arrived = []
    with pytest.raises(KeyError):
        for item in read_ahead(items(), 2):
            arrived.append(item)
    assert arrived == [None, {}, 0]
