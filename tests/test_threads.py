"""Batches in parallel threads give the serial results, and leave torch's thread counts unchanged."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import numpy as np
import pytest
import torch

from ltts import ATMForecaster, TimeLTClassifier
from ltts._training.threads import map_in_threads


@pytest.fixture(autouse=True)
def _two_threads():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(thread_count)


def call_in_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_workers_run_concurrently_with_one_thread_each():
    barrier = threading.Barrier(2, timeout=30)

    def get_thread_count(item):
        barrier.wait()
        return item, torch.get_num_threads()

    assert list(map_in_threads(get_thread_count, iter(range(10)))) == [(item, 1) for item in range(10)]
    assert torch.get_num_threads() == call_in_new_thread(torch.get_num_threads) == 2


def test_items_are_read_only_a_little_ahead():
    items = count()
    assert list(islice(map_in_threads(str, items), 3)) == ["0", "1", "2"]
    assert next(items) < 10


def test_error_of_a_worker_is_raised():
    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(lambda item: 1 / (item - 7), iter(range(10))))


def test_caller_outside_the_main_thread_runs_the_items_itself():
    def list_thread_ids():
        return threading.get_ident(), set(map_in_threads(lambda _: threading.get_ident(), iter(range(10))))

    caller_id, thread_ids = call_in_new_thread(list_thread_ids)
    assert thread_ids == {caller_id}


def test_parallel_classification_equals_the_serial_one():
    X = np.random.default_rng(0).normal(size=(1500, 2, 16))
    model = TimeLTClassifier(kernel_weight=0.5, max_steps=3, random_state=0).fit(X[:60], X[:60, 0, 0] > 0)
    expected = call_in_new_thread(lambda: model.predict_proba(X))
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-4)


def test_parallel_forecasts_equal_the_serial_ones():
    X = np.random.default_rng(0).normal(size=(900, 1, 30)).cumsum(2)
    model = ATMForecaster(3, max_steps=3, random_state=0).fit(X[:20])
    expected = call_in_new_thread(lambda: model.predict_quantiles(X))
    np.testing.assert_allclose(model.predict_quantiles(X), expected, atol=1e-4)
