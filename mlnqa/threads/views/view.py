"""An output format and its options."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from mlnqa.adapters.base import split_batches
from mlnqa.errors import UsageError
from mlnqa.model.writer import ResultWriter
from mlnqa.posts.thread import Thread
from mlnqa.posts.writers import build_thread_record, format_json_line
from mlnqa.threads.decoding.decoded_thread import attach_points
from mlnqa.threads.views.layout import DEFAULT_WIDTH
from mlnqa.threads.views.report import serialize_thread, write_report
from mlnqa.threads.views.result import Result
from mlnqa.threads.views.summary import render_summary
from mlnqa.threads.views.table import COLUMNS, serialize_rows, write_table
from mlnqa.threads.views.text import render_digest
from mlnqa.utils.atomic_write import StrPath

FORMATS = ("text", "jsonl", "csv", "html")
_BATCH_REPLIES = 3000


@dataclass(frozen=True)
class View(ResultWriter[Thread]):
    """Render threads as `text`, `jsonl`, `csv` or `html`.

    `render` converts one thread to a string and can run in a worker process. `write` combines the
    rendered strings into the output file.
    """

    format: str = "text"
    min_confidence: float | None = None
    rows: str = "relations"  # the CSV row type: "relations", "points", "groups" or "posts"
    width: int = DEFAULT_WIDTH  # of the text format, in terminal columns
    colour: bool = False
    full: bool = False  # the text format lists every answer group instead of the top points
    point_rules: StrPath | None = None  # replaces the built-in points.mln

    def __post_init__(self) -> None:
        for name, value, allowed in (
            ("format", self.format, FORMATS),
            ("rows", self.rows, COLUMNS),
        ):
            if value not in allowed:
                raise UsageError(f"{name} must be one of {', '.join(allowed)}, got {value!r}")
        if self.point_rules is not None:
            from mlnqa.threads.points.grouping import load_point_rules

            load_point_rules(self.point_rules)  # report errors before any thread is labelled

    @property
    def needs_reasons(self) -> bool:
        return self.format == "html"

    def render(self, thread: Thread) -> str:
        return self.render_batch([thread])[0]

    def render_batch(self, results: Sequence[Thread]) -> list[str]:
        """Render `results`, grouping the points of all of them in one inference."""
        threads = list(results)
        indices = [index for index, thread in enumerate(threads) if self._needs_points(thread)]
        if indices:
            wrapped = [Result.from_thread(threads[index]) for index in indices]
            for index, result in zip(
                indices, attach_points(wrapped, self.point_rules), strict=True
            ):
                threads[index] = result
        return list(map(self._render_thread, threads))

    def render_each(self, threads: Iterable[Thread]) -> Iterator[str]:
        """Yield the rendering of each of `threads`, reading one batch at a time."""
        for batch in split_batches(threads, lambda thread: len(thread.replies) / _BATCH_REPLIES):
            yield from self.render_batch(batch)

    def _needs_points(self, thread: Thread) -> bool:
        if self.format == "jsonl":
            return isinstance(thread, Result)
        if self.format == "csv":
            return self.rows == "points"
        return self.format == "html" or not self.full

    def _render_thread(self, thread: Thread) -> str:
        if self.format == "jsonl" and not isinstance(thread, Result):
            return format_json_line(build_thread_record(thread))
        result = Result.from_thread(thread)
        if self.format == "jsonl":
            return format_json_line(result.to_dict(self.min_confidence))
        if self.format == "csv":
            return serialize_rows(result, self.rows, self.min_confidence)
        if self.format == "html":
            return serialize_thread(result, self.min_confidence)
        render_text = render_digest if self.full else render_summary
        return render_text(result, result.digest(self.min_confidence), self.width, self.colour)

    def write(
        self, rendered: Iterable[str], path: StrPath | None = None, inputs: Iterable[StrPath] = ()
    ) -> None:
        """Write `rendered`, one string per thread, to `path`, which must not be in `inputs`."""
        if self.format == "html":
            write_report(rendered, path, list(inputs))
        elif self.format == "csv":
            write_table(rendered, self.rows, path, inputs)
        else:
            super().write(rendered, path, inputs)

    def save(self, threads: Thread | Iterable[Thread], path: StrPath | None = None) -> None:
        """Render `threads` and write them to `path`, or to standard output if it is None.

        A thread without an ID is numbered as in a file, since links and table rows refer to IDs.
        """
        numbered = enumerate([threads] if isinstance(threads, Thread) else threads, 1)
        named = (each if each.id else replace(each, id=f"thread-{n}") for n, each in numbered)
        self.write(self.render_each(named), path)
