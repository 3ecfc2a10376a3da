"""The files that a run's results depend on: resources, and the code of Python predicates."""

import ast
import hashlib
import importlib.util
import os
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType

# By loaded predicate file: the files read during its import.
data_files_by_script: dict[Path, set[Path]] = {}


def list_files(path: Path) -> Iterator[Path]:
    """Yield `path` if it is a file, or else the files under it, in a fixed order."""
    if path.is_file():
        yield path
    visited = set()
    for directory, subdirectories, names in os.walk(path, followlinks=True):
        if (real_path := os.path.realpath(directory)) in visited:  # a cycle of symbolic links
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(set(subdirectories) - {"__pycache__"})
        yield from filter(Path.is_file, (Path(directory, name) for name in sorted(names)))


def hash_files(path: Path) -> bytes:
    """Hash the relative names and the contents of `list_files(path)`."""
    digest = hashlib.sha256()
    for file in list_files(path):
        with file.open("rb") as stream:
            digest.update(os.fsencode(file.relative_to(path).as_posix()))
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.digest()


def list_local_modules(directory: Path) -> list[ModuleType]:
    """Return the loaded top-level modules and packages that were imported from `directory`."""
    return [
        module
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType)
        and name != "mlnqa"
        and (
            vars(module).get("__file__") == str(directory / f"{name}.py")
            or ("." not in name and str(directory / name) in vars(module).get("__path__", ()))
        )
    ]


def list_helper_modules() -> list[ModuleType]:
    """Return the loaded modules that were imported from the directory of a predicate file."""
    directories = {script.parent for script in data_files_by_script}
    return [module for directory in directories for module in list_local_modules(directory)]


def list_imported_files(scripts: Iterable[Path]) -> set[Path]:
    """Return `scripts` and the modules that they import, transitively and inside functions too.

    An installed library is represented by its top-level file, which an upgrade replaces.
    """
    library_directories = [*site.getsitepackages(), site.getusersitepackages()]
    pending = [script.resolve() for script in scripts]
    directories = {script.parent for script in pending}
    names = {module.__name__ for path in directories for module in list_local_modules(path)}
    files: set[Path] = set()
    visited = {"mlnqa", *sys.stdlib_module_names}
    while pending or names:
        if pending and (file := pending.pop()) not in files:
            files.add(file)
            names.update(_parse_imports(file))
        for name in names - visited:
            with suppress(ImportError, ValueError):
                if not (spec := importlib.util.find_spec(name)):
                    continue
                origins = [Path(spec.origin)] if spec.origin and spec.has_location else []
                packages = list(map(Path, spec.submodule_search_locations or ()))
                locations = origins + packages
                if any(p.is_relative_to(d) for p in locations for d in library_directories):
                    files.update(origins)
                else:
                    pending += origins + [f for p in packages for f in p.rglob("*.py")]
        visited |= names
        names = set()
    return files


def _parse_imports(file: Path) -> Iterator[str]:
    """Yield the top-level name of each absolute import in `file`."""
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
