"""An ordered map over daemon threads.

`ThreadPoolExecutor` joins its threads at exit, so Ctrl-C would wait for every running request.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from queue import Queue, ShutDown

from mlnqa.utils.time_limit import check_deadline

_LOOKAHEAD_PER_THREAD = 4
_POLL_SECONDS = 0.1


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int
) -> Generator[R]:
    """Yield `function(item)` in order. The first exception discards the queued items."""
    tasks: Queue[tuple[T, Future[R]]] = Queue()
    failure: Future[R] = Future()
    failure_lock = threading.Lock()

    def run_tasks() -> None:
        try:
            while not failure.done():
                item, future = tasks.get()
                future.set_result(function(item))
        except ShutDown:
            pass
        except BaseException as error:
            with failure_lock:
                if not failure.done():
                    failure.set_exception(error)

    remaining = iter(items)
    pending: deque[Future[R]] = deque()
    started_count = 0
    try:
        while True:
            for item in islice(remaining, thread_count * _LOOKAHEAD_PER_THREAD - len(pending)):
                pending.append(Future())
                tasks.put((item, pending[-1]))
                if started_count < thread_count:
                    threading.Thread(target=run_tasks, daemon=True).start()
                    started_count += 1
            if not pending:
                return
            first = pending.popleft()
            while not wait([first, failure], _POLL_SECONDS, FIRST_COMPLETED).done:
                check_deadline("waiting for the language model")
            yield (first if first.done() else failure).result()
    finally:
        tasks.shutdown(immediate=True)
