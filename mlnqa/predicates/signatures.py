"""What users' functions say that they take and return."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except NameError:  # an annotation names what is imported only for type checkers
        return inspect.signature(function, annotation_format=Format.STRING)
