"""Checkpoints of completed batches, from which an interrupted run resumes."""

import glob
import hashlib
import json
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from mlnqa.errors import UsageError
from mlnqa.utils.atomic_write import report_write_errors

_log = logging.getLogger("mlnqa")


class Checkpoint:
    """The finished batches of a run, in a hidden file beside its output until that is complete.

    A line holds a batch's results, after a hash of its input and of `signature`, which stands for
    the model and the options. A resumed run keeps the lines for as long as they match.
    """

    def __init__(self, output: Path, signature: bytes, resume: bool) -> None:
        self.output = output
        self.path = output.with_name(f".{output.name}.resume")
        self.signature, self.resume = hashlib.sha256(signature).digest(), resume
        if resume:  # the run that was killed could not remove its empty temporary file
            for temporary_path in output.parent.glob(
                f".{glob.escape(output.name[:50])}.{'?' * 8}.part"
            ):
                with suppress(OSError):
                    if temporary_path.is_dir():
                        temporary_path.rmdir()
                    elif temporary_path.stat().st_size < 4096:
                        temporary_path.unlink()

    def __enter__(self) -> Checkpoint:
        return self

    def __exit__(self, exception_type: Any, *_: Any) -> None:
        if not self.path.is_file():
            return
        if exception_type is None or not self.path.stat().st_size:
            self.path.unlink()
        else:
            _log.warning("completed batches are saved in %s: add --resume to continue", self.path)

    def run(
        self,
        batches: Iterator[Any],
        serialize_batch: Callable[[Any], bytes],
        solve: Callable[[Iterable[Any]], Iterator[list[str]]],
    ) -> Iterator[list[str]]:
        """Yield the results of `batches` once all are solved, so the output is written once."""
        first_batches = list(islice(batches, 2))
        if len(first_batches) < 2:
            yield from solve(first_batches)
            return
        keyed = (
            (hashlib.sha256(self.signature + serialize_batch(batch)).hexdigest().encode(), batch)
            for batch in chain(first_batches, batches)
        )
        with report_write_errors(self.path), self._open() as file:
            keys: deque[bytes] = deque()

            def iter_pending_batches() -> Iterator[Any]:
                for key, batch in self._skip_completed(file, keyed):
                    keys.append(key)
                    yield batch

            for rendered in solve(iter_pending_batches()):
                results = json.dumps(rendered, ensure_ascii=False).encode("utf-8", "surrogatepass")
                file.write(keys.popleft() + b" " + results + b"\n")
                file.flush()
            file.seek(0)
            for line in file:
                yield json.loads(line.partition(b" ")[2])

    def _open(self) -> IO[bytes]:
        try:
            self.path.touch()
            if self.output.is_file():  # a private output must not be readable here
                self.path.chmod(self.output.stat().st_mode & 0o777 | 0o600)
            return self.path.open("r+b" if self.resume else "w+b")
        except OSError as error:
            raise UsageError(f"cannot write {self.path}: {error.strerror}") from None

    def _skip_completed(self, file: IO[bytes], keyed: Iterator[Any]) -> Iterator[Any]:
        """Truncate `file` after its last valid line, and return the remaining batches."""
        completed_count, end, pending = 0, 0, []
        for key, batch in keyed:
            line = file.readline()
            if not (line.startswith(key) and line.endswith(b"\n")):
                pending = [(key, batch)]
                break
            completed_count, end = completed_count + len(batch), file.tell()
        file.truncate(file.seek(end))
        if self.resume:
            _log.warning("resuming: %s examples are done already", f"{completed_count:,}")
        return chain(pending, keyed)
