import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import count, islice

import pytest
import torch

from surgphase.models.runtime import _pool, parallel_map


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    monkeypatch.setattr("surgphase.models.runtime._pool", cache(_pool.__wrapped__))
    yield
    torch.set_num_threads(usual)


@pytest.mark.parametrize("batches", [0, 1, 2, 3, 50])
def test_results_come_in_order(batches):
    assert list(parallel_map(str, range(batches))) == list(map(str, range(batches)))


def test_each_batch_has_one_core_and_other_threads_keep_all():
    together = threading.Barrier(2, timeout=60)

    def threads(_):
        together.wait()
        return torch.get_num_threads()

    assert list(parallel_map(threads, range(4))) == [1] * 4
    assert list(parallel_map(lambda _: torch.get_num_threads(), [0])) == [2]
    with ThreadPoolExecutor(1) as other:
        assert other.submit(torch.get_num_threads).result() == 2


def test_only_a_few_batches_are_taken_ahead():
    endless = count()
    assert list(islice(parallel_map(abs, endless), 10)) == list(range(10))
    assert next(endless) < 20


def test_a_batchs_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(parallel_map(lambda n: 1 / n, range(-9, 9)))


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_forked_process_does_not_wait_for_its_parents_threads():
    def work():
        assert list(parallel_map(abs, range(9))) == list(range(9))

    work()
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
