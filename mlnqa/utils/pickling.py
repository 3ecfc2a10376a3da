"""Serialization of users' functions and exceptions, between a client and its workers."""

import copyreg
import io
from annotationlib import Format, get_annotations
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

import cloudpickle


class _Pickler(cloudpickle.Pickler):
    map_resource: Callable[[Any], Any] | None = None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            return _reduce_exception(value)
        if self.map_resource and _has_resources(value):
            resources = {
                name: self.map_resource(item) if is_input_resource(name) else item
                for name, item in value.resources.items()
            }
            state = vars(value) | {"resources": resources}
            return copyreg.__newobj__, (type(value),), state  # type: ignore[attr-defined]
        try:
            return super().reducer_override(value)
        except NameError:
            if not isinstance(value, FunctionType):
                raise
        # cloudpickle evaluates annotations, which may name what only type checkers import.
        value.__annotations__ = get_annotations(value, format=Format.STRING)
        return super().reducer_override(value)


def dumps(value: Any, map_resource: Callable[[Any], Any] | None = None) -> bytes:
    """Pickle `value`, applying `map_resource` to the values of `resources` attributes."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.map_resource = map_resource
    pickler.dump(value)
    return file.getvalue()


def is_input_resource(name: str) -> bool:
    """Return whether a path in the resource `name` is an input. A response cache is an output."""
    return not name.startswith("llm_")


def _has_resources(value: Any) -> bool:
    """Return whether `value` is an instance of an mlnqa class with a `resources` mapping."""
    is_internal = any(str(base.__module__).startswith("mlnqa.") for base in type(value).__mro__)
    return is_internal and isinstance(getattr(value, "__dict__", {}).get("resources"), Mapping)


def _reduce_exception(error: BaseException) -> Any:
    """Bypass `__init__`: pickle would call it with `args`, which need not match its parameters."""
    error_type = type(error)
    base: Any = next(base for base in error_type.__mro__ if base.__module__ == "builtins")
    if isinstance(error, BaseExceptionGroup) or error_type.__reduce__ is not base.__reduce__:
        return NotImplemented
    reduced: Any = base.__reduce__(error)
    _, arguments, *state = reduced
    attributes = {name: _make_picklable(item) for name, item in dict(*state[:1]).items()}
    return _restore_exception, (error_type, base, [*map(_make_picklable, arguments)], attributes)


def _make_picklable(value: Any) -> Any:
    """Return `value`, or its repr if it cannot be pickled, as with a lock or a connection."""
    try:
        cloudpickle.dumps(value)
    except Exception:
        return value if isinstance(value, BaseException) else repr(value)
    return value


def _restore_exception(
    error_type: type, base: Any, arguments: list[Any], attributes: dict[str, Any]
) -> Any:
    error = base.__new__(error_type, *arguments)
    base.__init__(error, *arguments)
    for name, value in attributes.items():
        object.__setattr__(error, name, value)
    return error
