"""Read every rule and evidence file of other tools' users, and count what is refused.

    python scripts/read_public_models.py DIRECTORY

DIRECTORY has a subdirectory for each model, whose ORIGIN.txt has a line such as "dialect: alchemy".
A .db file is read with the rule files beside it, as evidence or as a query. If none of them
declares its predicates, it is read with declarations made from its own lines.
"""

import re
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from mlnqa.errors import MlnqaError, MlnqaWarning
from mlnqa.logic import Source, parse, read_evidence

Outcome = tuple[Path, str, str]


def read_without_rules(path: Path, dialect: str) -> None:
    facts = re.findall(r"^[^/(\n]*?(\w+)\((.*)\)", path.read_text(), re.MULTILINE)
    declarations = {name: f"{name}({'t, ' * listed.count(',')}t)" for name, listed in facts}
    read_evidence([path], parse(Source.from_text("\n".join(declarations.values()))), dialect)


def try_readers(path: Path, readers: list[Callable[[], object]], dialect: str = "") -> Outcome:
    errors = []
    for read in readers:
        try:
            read()
        except MlnqaError as error:
            errors.append(error)
        else:
            return path, "read", ""
    if dialect and all("is not a predicate" in error.message for error in errors):
        _, kind, reason = try_readers(path, [partial(read_without_rules, path, dialect)])
        return path, kind + " alone" * (kind == "read"), reason
    line, message = max((error.span.line if error.span else 0, error.message) for error in errors)
    return path, "refused" if "not supported" in message else "malformed", f"line {line}: {message}"


def read_directory(directory: Path) -> Iterator[Outcome]:
    dialect = re.findall(r"^dialect: (\w+)", (directory / "ORIGIN.txt").read_text(), re.MULTILINE)[
        0
    ]
    models = []

    def read_rules(path: Path) -> None:
        source = Source.load(path)
        models.append((source, parse(source, dialect=dialect)))

    for path in sorted(directory.glob("*.mln")):
        yield try_readers(path, [partial(read_rules, path)])
    readers: list[Callable[[], object]]
    for path in sorted(directory.glob("*.db")):
        if dialect == "tuffy" and "query" in path.name.lower():
            readers = [partial(parse, source, (), [str(path)], dialect) for source, _ in models]
        else:
            readers = [partial(read_evidence, [path], program, dialect) for _, program in models]
        yield try_readers(path, readers, dialect)


def main(root: Path) -> None:
    warnings.simplefilter("ignore", MlnqaWarning)
    counts: Counter[tuple[str, str]] = Counter()
    for origin in sorted(root.glob("*/ORIGIN.txt")):
        for path, kind, reason in read_directory(origin.parent):
            counts[path.suffix, kind] += 1
            if reason:
                print(f"{kind:14}{path.relative_to(root)}: {reason}")
    print()
    for (suffix, kind), count in sorted(counts.items()):
        print(f"{suffix:5}{kind:14}{count:4}")
    print(f"{time.process_time():.1f} s of CPU time")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
