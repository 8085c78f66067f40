"""Independent batches in parallel threads. For small operations, that is faster than splitting each one."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_WORKER_COUNT = 8  # each holds a batch's activations, and all share the interpreter lock
_DEFAULT_THREAD_COUNT_LOCK = threading.Lock()


def map_in_threads(function: Callable[[Item], Result], items: Iterator[Item]) -> Iterator[Result]:
    """Yield the results in order, using the caller's number of torch threads. `items` is read a little ahead.

    `function` must set the thread-local state that it needs. Few items run in the calling thread. So do all
    outside the main thread: such a caller has its own concurrency, and may outlive Python's thread pools.
    """
    thread_count = torch.get_num_threads()
    is_main_thread = threading.current_thread() is threading.main_thread()
    worker_count = min(thread_count, _MAX_WORKER_COUNT) if is_main_thread else 1
    first_items = list(islice(items, worker_count + 1))
    is_parallel, items = len(first_items) > worker_count > 1, chain(iter(first_items), items)
    del first_items  # the iterator releases them once it is exhausted
    if not is_parallel:
        yield from map(function, items)
        return
    futures: deque[Future[Result]] = deque()
    initializer = partial(_limit_own_threads, thread_count // worker_count)
    with ThreadPoolExecutor(worker_count, initializer=initializer) as pool:
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > worker_count:
                yield futures.popleft().result()
        yield from (future.result() for future in futures)


def _limit_own_threads(thread_count: int) -> None:
    """Limit a new thread's operations to `thread_count` threads.

    `torch.set_num_threads` also sets the default of later threads, so a temporary thread restores that.
    """
    with _DEFAULT_THREAD_COUNT_LOCK:
        restoring_thread = threading.Thread(target=torch.set_num_threads, args=[torch.get_num_threads()])
        torch.set_num_threads(thread_count)
        restoring_thread.start()
        restoring_thread.join()
