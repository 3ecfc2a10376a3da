"""The check of an estimated allocation against the memory that the process may use."""

import math
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mlnqa.errors import LimitError
from mlnqa.logic.syntax import Rule

SIZE_HINT = (
    "add an observed condition that joins its variables, or restrict its hidden "
    "predicates to candidates with `only`, as in `hidden same(a: t, b: t) only Candidate(a, b)`"
)
MIN_CHECKED_BYTES = 1 << 26  # smaller allocations do not repay reading the limits
_CGROUP_ROOT, _PROCESS_DIRECTORY = Path("/sys/fs/cgroup"), Path("/proc/self")


def check_memory(byte_count: float, rule: Rule, available_bytes: float | None = None) -> None:
    """Raise `LimitError`, citing `rule`, unless `byte_count` more bytes can be allocated."""
    if byte_count < MIN_CHECKED_BYTES:
        return
    if available_bytes is None:
        available_bytes = get_available_memory()
    if byte_count > available_bytes:
        raise LimitError(
            f"grounding needs about {byte_count / 1e9:,.2f} GB of memory, and "
            f"{available_bytes / 1e9:,.2f} GB are available; the largest part is `{rule.label}`",
            rule.span,
            SIZE_HINT,
        )


@contextmanager
def convert_memory_error() -> Iterator[None]:
    """Raise `LimitError` for a failed allocation that the estimates did not predict."""
    try:
        yield
    except MemoryError:
        hint = f"find the largest rule with `mlnqa check`, then {SIZE_HINT}"
        raise LimitError("the ground network does not fit in memory", hint=hint) from None


def get_available_memory() -> float:
    """Return the bytes left under RLIMIT_AS, the cgroup limits and the physical memory."""
    if sys.platform == "win32":
        return math.inf
    import resource

    virtual_pages = resident_pages = 0
    with suppress(OSError):
        statistics = (_PROCESS_DIRECTORY / "statm").read_text().split()
        virtual_pages, resident_pages = map(int, statistics[:2])
    resident_limit = min(os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE, _read_cgroup_limit())
    available = resident_limit - resident_pages * mmap.PAGESIZE
    virtual_limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if virtual_limit != resource.RLIM_INFINITY:
        available = min(available, virtual_limit - virtual_pages * mmap.PAGESIZE)
    return max(available, 0)


def _read_cgroup_limit() -> float:
    """Return the lowest memory limit of the process's cgroup and its ancestors, in bytes."""
    limit = math.inf
    with suppress(OSError):
        for line in (_PROCESS_DIRECTORY / "cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)  # version 2 names no controllers
            if controllers not in ("", "memory"):
                continue
            file_name = "memory.limit_in_bytes" if controllers else "memory.max"
            group = Path(name.lstrip("/"))
            for directory in (group, *group.parents):
                with suppress(OSError, ValueError):  # "max" means no limit
                    path = _CGROUP_ROOT / controllers / directory / file_name
                    limit = min(limit, int(path.read_text()))
    return limit
