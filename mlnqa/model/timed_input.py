"""Reading input under a time limit."""

from collections.abc import Callable

from mlnqa.adapters.base import DataAdapter
from mlnqa.adapters.objects import ObjectAdapter
from mlnqa.model.state import ModelState
from mlnqa.utils.time_limit import READING, TimeLimit, activate_limit, call_within_limit


def read_within_limit[T](model: ModelState, limit: TimeLimit, read: Callable[[], T]) -> T:
    """Return `read()`, or raise `TimeLimitError` if `limit` expires first."""
    with activate_limit(limit):
        # Python predicates may use thread-affine resources, such as an SQLite connection.
        return read() if model.spec.predicates else call_within_limit(read, READING)


def read_and_start_limit[T](
    model: ModelState, adapter: DataAdapter, read: Callable[[], T]
) -> tuple[T, TimeLimit]:
    """Return `read()` and the run's limit. For objects, it starts after their features."""
    if isinstance(adapter, ObjectAdapter):
        return read(), TimeLimit(model.settings.time_limit, model.settings.progress)
    limit = model.settings.create_run_limit()
    return read_within_limit(model, limit, read), limit
