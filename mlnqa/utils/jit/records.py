"""Named tuples that compiled code passes by reference.

Numba flattens a tuple into seven scalars per array, and a factor graph has dozens of arrays. That
adds call overhead and dominates compilation time.
"""

from typing import Any

import numba
from numba import types
from numba.core import cgutils, imputils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)


def record[T: type](tuple_class: T) -> T:
    """Register a named tuple class. Kernels can read and pass it, but not create or return it."""

    def infer_type(value: Any, _: Any) -> _Record:
        return _Record(types.NamedTuple([numba.typeof(field) for field in value], tuple_class))

    typeof_impl.register(tuple_class)(infer_type)
    return tuple_class


class _Record(types.Type):
    def __init__(self, content: Any) -> None:
        self.content = content
        super().__init__(content.instance_class.__name__)

    @property
    def key(self) -> Any:
        return self.content


@register_model(_Record)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, record_type: _Record) -> None:
        super().__init__(
            manager, record_type, manager[record_type.content].get_value_type().as_pointer()
        )


@unbox(_Record)
def _unbox_record(record_type: _Record, value: Any, call: Any) -> Any:
    native = call.unbox(record_type.content, value)
    pointer = cgutils.alloca_once_value(call.builder, native.value)

    def release() -> None:
        if native.cleanup:
            native.cleanup()
        call.context.nrt.decref(call.builder, record_type.content, call.builder.load(pointer))

    return NativeValue(pointer, native.is_error, release)


@infer_getattr
class _FieldTemplate(AttributeTemplate):
    key = _Record

    def generic_resolve(self, record_type: _Record, name: str) -> Any:  # type: ignore[override]
        return record_type.content[record_type.content.fields.index(name)]


@lower_getattr_generic(_Record)
def _read_field(context: Any, builder: Any, record_type: _Record, pointer: Any, name: str) -> Any:
    def load_element(aggregate: Any, index: int) -> Any:
        address = cgutils.gep_inbounds(builder, aggregate, 0, index)
        if parts := getattr(address.type.pointee, "elements", None):
            value = address.type.pointee(None)
            for part in range(len(parts)):
                value = builder.insert_value(value, load_element(address, part), part)
            return value
        value = builder.load(address)
        # The tuple is immutable, so LLVM may keep the loaded value in a register.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    index = record_type.content.fields.index(name)
    return imputils.impl_ret_borrowed(
        context, builder, record_type.content[index], load_element(pointer, index)
    )
