"""CSV and TSV output of threads."""

import csv
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mlnqa.posts.thread import Post
from mlnqa.posts.writers import DIGEST_COLUMNS, POST_COLUMNS, build_post_record, format_json_line
from mlnqa.threads.decoding.decoded_thread import DecodedThread
from mlnqa.utils.atomic_write import StrPath, open_output
from mlnqa.utils.csv_escape import escape_cell

# The leading columns by row type. Custom fields are appended.
COLUMNS = {
    "relations": (
        "thread",
        "earlier",
        "later",
        "label",
        "confidence",
        "earlier_text",
        "later_text",
    ),
    **DIGEST_COLUMNS,
    "posts": POST_COLUMNS,
}


def serialize_rows(result: DecodedThread, row_type: str, min_confidence: float | None) -> str:
    """Return the thread's rows as one JSON line, to be spooled until all columns are known."""
    if row_type == "relations":
        return format_json_line(list(_iter_relation_rows(result)))
    if row_type == "points":
        return format_json_line(list(_iter_point_rows(result)))
    return format_json_line(
        list(
            _iter_group_rows(result, min_confidence)
            if row_type == "groups"
            else _iter_post_rows(result)
        )
    )


def write_table(
    rendered: Iterable[str], row_type: str, path: StrPath | None, inputs: Iterable[StrPath]
) -> None:
    """Write the `rendered` rows to `path`, with a byte-order mark for Excel if not ASCII."""
    name = str(path or "-")
    separator = "\t" if name.lower().endswith(".tsv") else ","
    header = dict.fromkeys(COLUMNS[row_type])
    with open_output(path, inputs) as file, tempfile.TemporaryFile("w+", encoding="utf-8") as spool:
        spool.writelines(rendered)
        spool.seek(0)
        is_ascii = True
        for line in spool:
            header |= {key: None for row in json.loads(line) for key in row}
            is_ascii &= line.isascii()
        spool.seek(0)
        file.write("\ufeff" if name != "-" and not is_ascii else "")
        writer = csv.writer(file, delimiter=separator, lineterminator="\n")
        writer.writerow(map(escape_cell, header))
        for line in spool:
            writer.writerows(
                [_format_cell(row.get(key)) for key in header] for row in json.loads(line)
            )


def _format_cell(value: Any) -> Any:
    return escape_cell(
        format_json_line(value).rstrip() if isinstance(value, bool | list | dict) else value
    )


def _iter_relation_rows(result: DecodedThread) -> Iterator[dict[str, Any]]:
    text = {reply.id: reply.text[:300] for reply in result.replies}
    for relation in result.relations:
        yield {
            "thread": result.id,
            "earlier": relation.earlier,
            "later": relation.later,
            "label": relation.label,
            "confidence": relation.confidence,
            "earlier_text": text[relation.earlier],
            "later_text": text[relation.later],
        }


def _iter_point_rows(result: DecodedThread) -> Iterator[dict[str, Any]]:
    digest = result.digest()
    for index, point in enumerate(digest.points):
        disputes = [i + j - index for i, j in digest.disputes if index in (i, j)]
        yield {"thread": result.id, "point": index, **point.to_dict(), "disputes": disputes}


def _iter_group_rows(
    result: DecodedThread, min_confidence: float | None
) -> Iterator[dict[str, Any]]:
    digest = result.digest(min_confidence)
    for group in digest.groups:
        for post in group.answers:
            columns = {"group": group.name, "people": group.people, "best": post is group.best}
            yield _build_row(result, post, columns)
    for post in digest.non_answers:
        yield _build_row(result, post, {"group": None, "people": None, "best": None})


def _iter_post_rows(result: DecodedThread) -> Iterator[dict[str, Any]]:
    yield _build_row(result, result.question, {"type": "question", "category": result.category})
    for reply in result.replies:
        yield _build_row(result, reply, {"type": "reply", "category": None})


def _build_row(result: DecodedThread, post: Post, columns: Mapping[str, Any]) -> dict[str, Any]:
    """Return the row of `post`. A custom field that collides with `columns` is prefixed `own_`."""
    columns = {"thread": result.id, **columns}
    post_fields = {
        f"own_{k}" if k in columns else k: value for k, value in build_post_record(post).items()
    }
    return {f"thread_{name}": value for name, value in result.extra.items()} | post_fields | columns
