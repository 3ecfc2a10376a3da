"""What process pools and Dask clusters have in common."""

import pickle
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple


class Pool(NamedTuple):
    """Workers that pass each submitted item to `run_task`."""

    submit_task: Callable[[Any], Any]  # returns a future
    wait_for_result: Callable[[Any], Any]
    size: int


def run_task(load_function: Callable[[], Any], item: bytes) -> bytes:
    """In a worker, return the pickled result, warnings, exception and traceback of one call."""
    from mlnqa.utils.pickling import dumps

    with warnings.catch_warnings(record=True) as caught:
        try:
            result = load_function()(pickle.loads(item))
            return dumps((result, [warning.message for warning in caught], None, ""))
        except (Exception, SystemExit) as error:
            messages = [warning.message for warning in caught]
            return dumps((None, messages, error, traceback.format_exc()))
