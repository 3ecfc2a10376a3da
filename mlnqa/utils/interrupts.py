"""Propagation of `KeyboardInterrupt` through scikit-learn's training loops."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_INTERRUPT_WARNING = "Training interrupted by user"


@contextmanager
def propagate_interrupts() -> Iterator[None]:
    """Re-raise the `KeyboardInterrupt` that scikit-learn's MLPs catch and turn into a warning.

    An "error" filter would not do: searches such as `GridSearchCV` catch any `Exception`.
    """
    show_original = warnings.showwarning

    def show_warning(message: Warning | str, *arguments: Any, **options: Any) -> None:
        if str(message).startswith(_INTERRUPT_WARNING):
            raise KeyboardInterrupt
        show_original(message, *arguments, **options)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _INTERRUPT_WARNING)
        warnings.showwarning = show_warning
        yield
