"""The `Posts.xml` of a Stack Exchange data dump."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlnqa.errors import DataError, MlnqaError, Span
from mlnqa.posts.markup import split_html
from mlnqa.posts.normalization import clean_author, clean_id, is_missing, parse_cell, to_snake_case
from mlnqa.posts.options import SPAN_KEY, ReaderOptions, Record
from mlnqa.posts.readers.base import ThreadReader
from mlnqa.posts.readers.grouping import Row, open_grouper
from mlnqa.posts.readers.xml_events import START, is_xml, iter_xml_events
from mlnqa.posts.text_io import make_span

QUESTION, ANSWER = "1", "2"  # of PostTypeId; the other types are tag wikis and the like
_MAPPED_ATTRIBUTES = (
    "Id",
    "PostTypeId",
    "ParentId",
    "OwnerUserId",
    "CreationDate",
    "Title",
    "Body",
    "Tags",
    "AcceptedAnswerId",
    "DeletionDate",
)
_FABRICATED_IDS = ("1000000001", "1000000010")  # a question and an answer that dumps add
_CANONICAL_NAMES = {name.lower(): name for name in _MAPPED_ATTRIBUTES}


def iter_post_rows(path: Path, encoding: str | None = None) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield `(line, attributes)` for each row that is neither deleted nor fabricated."""
    for kind, name, attributes, line in iter_xml_events(path, encoding):
        if kind == START and name == "row":
            if "PostTypeId" not in attributes:
                attributes = {
                    _CANONICAL_NAMES.get(key.lower(), key): v for key, v in attributes.items()
                }
            if not is_excluded(attributes.get("Id"), attributes.get("DeletionDate")):
                yield line, attributes


def is_excluded(post_id: Any, deletion_date: Any) -> bool:
    return clean_id(post_id) in _FABRICATED_IDS or not is_missing(clean_id(deletion_date))


def split_tags(tags: str) -> list[str]:
    """Older dumps write `<a><b>`, and newer ones `|a|b|`."""
    return re.findall(r"[^<>|]+", tags)


def get_row_author(attributes: dict[str, str]) -> str | None:
    """Return the `OwnerUserId`, or None for a deleted user or the system account -1."""
    author = clean_author(attributes.get("OwnerUserId"))
    return None if author == "-1" else author


class StackExchangeReader(ThreadReader):
    suffixes = (".xml",)

    def matches_format(self, path: Path, header: str) -> bool:
        return is_xml(path, header) and bool(re.search(r"<(posts|row)\b", header, re.IGNORECASE))

    def read_records(self, path: Path, options: ReaderOptions) -> Iterator[Record]:
        with open_grouper(options) as grouper:
            for line, attributes in iter_post_rows(path, options.encoding):
                try:
                    if row := _parse_row(attributes, make_span(path, line)):
                        grouper.add(row)
                except MlnqaError as error:
                    options.reject(error)
            yield from grouper.iter_records()


def _parse_row(attributes: dict[str, str], span: Span) -> Row | None:
    kind = clean_id(attributes.get("PostTypeId"))
    if not kind:
        raise DataError("the row has no PostTypeId", span, "of a dump's files, give Posts.xml")
    if kind not in (QUESTION, ANSWER):
        return None
    key = "Id" if kind == QUESTION else "ParentId"
    if not (thread := clean_id(attributes.get(key))):
        raise DataError(f"the row has no {key}", span)
    post: dict[Any, Any] = {
        "id": clean_id(attributes.get("Id")),
        "author": get_row_author(attributes),
        "time": attributes.get("CreationDate"),
        "title": attributes.get("Title"),
        **split_html(attributes.get("Body", ""), span),
        SPAN_KEY: span,
    }
    if "Tags" in attributes:
        post["tags"] = split_tags(attributes["Tags"])
    if kind == ANSWER:
        post |= {"accepted": False, "posted_as": "answer"}
    for name, value in attributes.items():
        if name not in _MAPPED_ATTRIBUTES:
            post.setdefault(to_snake_case(name), parse_cell(value))
    accepted_id = clean_id(attributes.get("AcceptedAnswerId"))
    return Row(thread, post, is_question=kind == QUESTION, accepted_id=accepted_id)
