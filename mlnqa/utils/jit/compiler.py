"""Decorators that compile kernels and their subroutines with Numba."""

from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from mlnqa.utils.jit.cache import KernelCache

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


class _KernelLibrary(JITCodeLibrary):
    _linking_libraries: list[Any]

    def add_linking_library(self, library: Any) -> None:
        super().add_linking_library(library)
        if isinstance(library, _SubroutineLibrary):
            # LLVM links only referenced symbols, so callees must follow their callers.
            libraries = self._linking_libraries + library._linking_libraries
            self._linking_libraries = list(dict.fromkeys(reversed(libraries)))[::-1]


class _SubroutineLibrary(_KernelLibrary):
    """An unoptimized library, linked and optimized once by its kernel, not at each call level."""

    codegen = SimpleNamespace(set_env=lambda *_: None)  # no machine code is generated

    def finalize(self) -> None:
        self._finalized = True


class _Compiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        state = self.state
        code = _SubroutineLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = code(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        return super().compile_extra(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first call, with a disk cache and without the GIL."""
    compiled: Any = numba.njit(nogil=True, pipeline_class=_Compiler, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no cache directory is writable, so every run compiles
        compiled._cache = KernelCache(function, _Compiler)
    return compiled


def subroutine(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that only kernels call.

    Reference counting is disabled, so `function` must not allocate arrays.
    """
    options |= {"_nrt": False, "no_cpython_wrapper": True}
    compiled: Any = numba.njit(pipeline_class=_Compiler, **_OPTIONS, **options)(function)
    resolve = compiled.get_call_template
    compiled.get_call_template = lambda args, kwargs: resolve(tuple(map(_widen_type, args)), kwargs)
    return compiled


def _widen_type(numba_type: Any) -> Any:
    """Widen literal and int32 types, to avoid one specialization per constant or integer width."""
    numba_type = numba.types.unliteral(numba_type)
    return numba.int64 if numba_type == numba.int32 else numba_type


def inline(function: Callable[..., Any]) -> Any:
    """Compile a subroutine that LLVM always inlines, for use in inner loops."""
    return subroutine(function, forceinline=True)


def inline_view(function: Callable[..., Any]) -> Any:
    """Compile a subroutine that returns an array view, which requires inlining in Numba's IR."""
    return numba.njit(inline="always", **_OPTIONS)(function)
