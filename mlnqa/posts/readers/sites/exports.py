"""Find the input files that are a site's export, and pass their records to its module."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from mlnqa.errors import DataError, MlnqaError, Span
from mlnqa.posts.columns import ROLES
from mlnqa.posts.fields import POST
from mlnqa.posts.normalization import parse_cell, to_snake_case
from mlnqa.posts.options import ReaderOptions, Record
from mlnqa.posts.readers.csv.layout import Layout, find_layout
from mlnqa.posts.readers.csv.table import Table
from mlnqa.posts.readers.json_values import iter_json_values
from mlnqa.posts.readers.sites import find_site, hackernews, reddit
from mlnqa.posts.readers.sites.collector import PostCollector, open_collector
from mlnqa.posts.writers import is_output_header

_MALFORMED_ERRORS = (AttributeError, KeyError, OverflowError, TypeError, ValueError)
_TEXT_COLUMNS = ("id", "name", "author", "by", "title", "text", "body", "selftext", "subreddit")


@dataclass(frozen=True)
class ExportFile:
    path: Path
    layout: Layout | None = None  # None for JSON
    site: ModuleType | None = None  # of the first record

    def iter_values(self, options: ReaderOptions) -> Iterator[Record]:
        """Yield the JSON values, or the rows of a table as objects."""
        if self.layout is None:
            yield from iter_json_values(self.path, options)
            return
        names = [to_snake_case(name) for name in self.layout.names]
        is_verbatim = [
            name in _TEXT_COLUMNS or name.endswith("_id") or index in self.layout.columns.values()
            for index, name in enumerate(names)
        ]
        for cells, span in Table(self.path, self.layout, None).rows(options):
            columns = zip(names, cells, is_verbatim, strict=True)
            yield (
                {n: cell if verbatim else parse_cell(cell) for n, cell, verbatim in columns if n},
                span,
            )


def find_export_files(formats: Mapping[Path, str], options: ReaderOptions) -> list[ExportFile]:
    """Return the files whose first record has a site's format. `formats` has each file's syntax."""
    first_records: dict[Path, tuple[ExportFile, Any]] = {}
    for path, name in formats.items():
        if name == "json" or (name == "table" and not options.columns):
            with suppress(MlnqaError):  # reported by the main pass
                if first := _read_first_record(path, name == "table", options):
                    first_records[path] = first
    sites = {}
    for path, (file, record) in first_records.items():
        site = _find_applicable_site(record, options)
        if site and (file.layout is None or site in (reddit, hackernews)):
            sites[path] = site
    reddit_records = [first_records[path][1] for path in sites if sites[path] is reddit]
    lacks_submissions = bool(reddit_records) and all(map(reddit.is_comment, reddit_records))
    if reddit_records and not any(map(reddit.is_comment, reddit_records)):
        # Comments without Reddit's id prefixes are a generic table, which needs its questions.
        tables = {path: record for path, (file, record) in first_records.items() if file.layout}
        if any("text" in POST.split(tables[path])[0] for path in tables.keys() - sites.keys()):
            sites = {p: site for p, site in sites.items() if site is not reddit or p not in tables}
    has_items = hackernews in sites.values()
    for path, (_, record) in first_records.items():
        if lacks_submissions and _is_titled_post(record):
            sites.setdefault(path, reddit)
        elif has_items and record is None:
            sites[path] = hackernews
    return [replace(file, site=sites[p]) for p, (file, _) in first_records.items() if p in sites]


def _read_first_record(
    path: Path, is_table: bool, options: ReaderOptions
) -> tuple[ExportFile, Any] | None:
    file = ExportFile(path)
    if is_table:
        layout = find_layout(path, ROLES, encoding=options.encoding, header=options.header)
        if is_output_header(layout.names):
            return None
        file = ExportFile(path, layout)
    with closing(file.iter_values(options.ignore_errors())) as values:  # type: ignore[type-var]
        return next(((file, value) for value, _ in values), None)


def _is_titled_post(record: Any) -> bool:
    """Return whether `record` can be a submission, saved with none of Reddit's own field names."""
    if not isinstance(record, dict) or any(isinstance(v, list) for v in record.values()):
        return False
    return POST.split(record)[0].keys() >= {"id", "title"}


def _find_applicable_site(value: Any, options: ReaderOptions) -> ModuleType | None:
    """Return the site of `value`. With `options.columns`, the user's mapping applies instead."""
    site = find_site(value)
    return site if site and (not options.columns or reddit.is_api_object(value)) else None


class SiteDispatcher(ExitStack):
    """Keeps a collector for each site, since the ids of different sites are unrelated."""

    def __init__(self, options: ReaderOptions) -> None:
        super().__init__()
        self._options = options
        self._collectors: dict[ModuleType, PostCollector] = {}

    def collect_value(self, value: Any, span: Span, file: ExportFile) -> bool:
        """Collect the posts of `value`. Return False if it is no site's record."""
        if value is None and file.site is hackernews:  # the response for an unused id
            return True
        site = _find_applicable_site(value, self._options)
        if file.layout or (not site and file.site is reddit and _is_titled_post(value)):
            site = file.site
        if site is None:
            return False
        if site not in self._collectors:
            self._collectors[site] = self.enter_context(open_collector(self._options))
        try:
            site.collect_posts(value, span, self._collectors[site])
        except _MALFORMED_ERRORS as error:
            problem = f"it has no field {error}" if isinstance(error, KeyError) else error
            raise DataError(f"this is not a valid {site.NAME} record: {problem}", span) from None
        return True

    def iter_records(self) -> Iterator[Record]:
        for collector in self._collectors.values():
            yield from collector.iter_records()
