"""An ordered parallel map over a stream: in-process, in worker processes or on Dask."""

import gc
import os
import pickle
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain, islice
from typing import Any

from mlnqa.errors import MlnqaError
from mlnqa.utils.worker_pool import Pool, run_task

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_load_function: Any = None  # in a local worker


class WorkerError(Exception):
    """The traceback of an exception in a worker, as the `__cause__` of that exception."""


def map_in_order[T, R](
    function: Callable[[T], R], items: Iterable[T], jobs: int = 1, scheduler: str | None = None
) -> Generator[R]:
    """Yield `function(item)` for `items`, in input order, with bounded prefetching.

    `function` is sent to each worker once. `jobs=0` starts one process per core; `scheduler` is the
    address of a Dask scheduler.
    """
    items = iter(items)
    prefetched = list(islice(items, 2)) if jobs != 1 else []
    if not scheduler and len(prefetched) < 2:
        yield from map(function, chain(prefetched, items))
        return
    if scheduler:
        from mlnqa.utils.cluster import open_cluster

        context = open_cluster(function, scheduler)
    else:
        context = _open_process_pool(function, jobs)
    with context as pool:
        pending: deque[Any] = deque()
        for item in chain(prefetched, items):
            pending.append(pool.submit_task(item))
            if len(pending) > 2 * pool.size:
                yield _unpack_result(pool.wait_for_result(pending.popleft()))
        while pending:
            yield _unpack_result(pool.wait_for_result(pending.popleft()))


def _unpack_result(data: bytes) -> Any:
    result, caught, error, formatted_traceback = pickle.loads(data)
    for warning in caught:
        warnings.warn(warning, stacklevel=2)
    if error is not None:
        raise error from WorkerError(f"\n{formatted_traceback}")
    return result


def _start_worker(code: bytes, parent: int, thresholds: tuple[int, int, int]) -> None:
    def exit_with_parent() -> None:  # a killed parent must not leave orphan workers
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    global _load_function
    gc.set_threshold(*thresholds)
    _load_function = cache(partial(pickle.loads, code))  # in a task, which reports its errors
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _call_in_worker(item: bytes) -> Any:
    return run_task(_load_function, item)


@contextmanager
def _open_process_pool(function: Callable[[Any], Any], jobs: int) -> Iterator[Pool]:
    import loky

    from mlnqa.utils.pickling import dumps

    size = jobs or loky.cpu_count()
    worker_arguments = (dumps(function), os.getpid(), gc.get_threshold())
    pool = loky.ProcessPoolExecutor(
        size, initializer=_start_worker, initargs=worker_arguments, env=_ONE_THREAD
    )
    try:
        yield Pool(lambda item: pool.submit(_call_in_worker, dumps(item)), loky.Future.result, size)
    except loky.BrokenProcessPool as error:
        raise MlnqaError(
            "a worker process died", hint="if it ran out of memory, use fewer jobs"
        ) from error
    finally:
        pool.shutdown(kill_workers=True)
