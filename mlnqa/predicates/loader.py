"""Which Python predicates a rule file needs, and where the user's come from."""

import importlib.util
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from mlnqa.errors import ModelError, Span, UsageError
from mlnqa.logic.syntax import Program, find_atoms
from mlnqa.predicates.decorator import Predicate, find_predicates
from mlnqa.utils.dependencies import data_files_by_script, list_imported_files

PredicateSource = Predicate | ModuleType | str | Path | Callable[..., Any]


def collect_predicates(supply: PredicateSource | Iterable[PredicateSource]) -> dict[str, Predicate]:
    """From predicates, plain functions, and the modules or files that hold predicates."""
    found: dict[str, Predicate] = {}
    entries: Any = (
        supply if isinstance(supply, Iterable) and not isinstance(supply, str) else [supply]
    )
    for entry in entries:
        if isinstance(entry, str | os.PathLike):
            entry = _import_file(Path(entry))
        if isinstance(entry, ModuleType):
            predicates = find_predicates(entry)
            if not predicates:
                hint = "mark each with @mlnqa.predicate"
                raise UsageError("it has no predicates", Span(entry.__file__ or "module"), hint)
        else:
            predicates = [
                entry if isinstance(entry, Predicate) else Predicate(entry.__name__, entry)
            ]
        for predicate in predicates:
            if found.setdefault(predicate.name, predicate) is not predicate:
                raise predicate.build_error("is supplied twice")
    return found


def list_observed_predicates(program: Program) -> list[str]:
    """The observed predicates that the rules name."""
    rules = [*program.rules, *(hidden.where for hidden in program.hidden if hidden.where)]
    named = {
        atom.predicate for rule in rules for atom in (*find_atoms(rule.formula), *rule.factors)
    }
    return [name for name, p in program.predicates.items() if name in named and not p.hidden]


def require_predicates(
    names: list[str], available: Mapping[str, Predicate], resources: Mapping[str, Any]
) -> list[Predicate]:
    missing = [name for name in names if name not in available]
    if missing:
        raise ModelError(
            f"the model needs Python predicates that were not supplied: {', '.join(missing)}",
            hint="pass their file with --predicates FILE.py, or in Python predicates=[...]",
        )
    predicates = [available[name] for name in _order_by_dependencies(names, available)]
    for predicate in predicates:
        for resource in predicate.needs:
            if resource not in resources:
                option = "--history FILE" if resource == "history" else f"--resource {resource}=..."
                raise ModelError(
                    f"the model needs '{resource}', for the predicate {predicate.name}",
                    hint=f"pass {option}, or in Python resources={{'{resource}': ...}}",
                )
    return predicates


def _order_by_dependencies(names: list[str], available: Mapping[str, Predicate]) -> list[str]:
    """Return `names`, each after the available predicates whose facts it reads."""
    ordered: dict[str, None] = {}

    def visit_predicate(name: str, path: tuple[str, ...]) -> None:
        if name in path:
            raise ModelError(f"the predicate '{name}' depends on itself")
        if name in available:
            for dependency in available[name].dependencies:
                visit_predicate(dependency, (*path, name))
            ordered[name] = None

    for name in names:
        visit_predicate(name, ())
    return list(ordered)


def list_predicate_dependencies(scripts: Iterable[str]) -> set[Path]:
    """Return the predicate files, the modules that they import and the data that they load."""
    paths = [Path(script).resolve() for script in scripts]
    return list_imported_files(paths).union(*(data_files_by_script.get(path, ()) for path in paths))


@contextmanager
def _record_data_files(script: Path) -> Iterator[None]:
    """Record the files read under the script's directory or the working directory."""
    open_predicates: list[str] = []
    is_recording = True

    def record_open(event: str, arguments: tuple[Any, ...]) -> None:
        if is_recording and event == "open" and not isinstance(arguments[0], int):
            path, _, flags = arguments
            if not flags & (os.O_WRONLY | os.O_RDWR):
                open_predicates.append(os.path.abspath(os.fsdecode(path)))

    sys.addaudithook(record_open)  # an audit hook cannot be removed
    try:
        yield
    finally:
        is_recording = False
    data_files_by_script[script] = {
        file
        for file in map(Path, open_predicates)
        if file.suffix not in (".py", ".pyc")
        and (file.is_relative_to(script.parent) or file.is_relative_to(Path.cwd()))
    }


def _import_file(path: Path) -> ModuleType:
    """As Python runs a script, so that it can import the files beside it."""
    import cloudpickle

    name = f"mlnqa_predicates_{zlib.crc32(bytes(path.resolve())):x}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not (path.is_file() and spec and spec.loader):
        raise UsageError("there is no Python file of this name", Span(str(path)))
    if (directory := str(path.resolve().parent)) not in sys.path:
        sys.path.append(directory)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        with _record_data_files(path.resolve()):
            spec.loader.exec_module(module)
    except SyntaxError as error:
        span = Span(error.filename or str(path), error.lineno or 0, error.offset or 0)
        raise UsageError(f"this is not valid Python: {error.msg}", span) from None
    cloudpickle.register_pickle_by_value(module)  # workers cannot import it by this name
    return module
