"""SemEval Task 3 XML. `Good` marks an answer. Authors are user names, as ids vary by file."""

import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlnqa.errors import DataError, Span
from mlnqa.posts.limits import MAX_POST_CHARACTERS, build_reply_limit_error
from mlnqa.posts.options import SPAN_KEY, ReaderOptions, Record
from mlnqa.posts.readers.base import ThreadReader
from mlnqa.posts.readers.xml_events import END, START, is_xml, iter_xml_events
from mlnqa.posts.text_io import make_span

_TEXT_ELEMENTS = {"relqsubject": "title", "relqbody": "text", "relctext": "text"}
_CHARACTER_REFERENCE = re.compile(r"&#\d{1,7};")  # the source pages' own, escaped again as XML
_DUPLICATE_ATTRIBUTE = "SUBTASKA_SKIP_BECAUSE_SAME_AS_RELQUESTION_ID"


class SemEvalReader(ThreadReader):
    suffixes = (".xml",)

    def matches_format(self, path: Path, header: str) -> bool:
        return is_xml(path, header)

    def read_records(self, path: Path, options: ReaderOptions) -> Iterator[Record]:
        thread: dict[str, Any] = {"replies": []}
        post: dict[Any, Any] = {}
        span, field, skip = make_span(path), None, False
        for kind, name, value, line in iter_xml_events(path, options.encoding):
            if kind == START:
                attributes = {key.upper(): text for key, text in value.items()}
                if name == "thread":
                    thread = {"id": attributes.get("THREAD_SEQUENCE"), "replies": []}
                    span, skip = make_span(path, line), _DUPLICATE_ATTRIBUTE in attributes
                elif name == "relquestion":
                    post = thread["question"] = _build_post(
                        attributes, "RELQ", make_span(path, line)
                    )
                    thread["category"] = attributes.get("RELQ_CATEGORY")
                elif name == "relcomment":
                    post = _build_post(attributes, "RELC", make_span(path, line))
                    post["is_answer"] = attributes.get("RELC_RELEVANCE2RELQ")
                    if not skip and len(thread["replies"]) == options.max_replies:
                        skip = True
                        options.reject(build_reply_limit_error(len(thread["replies"]), span))
                    if not skip:
                        thread["replies"].append(post)
                field = _TEXT_ELEMENTS.get(name, field)
            elif kind == END:
                if field and name in _TEXT_ELEMENTS:
                    if "&#" in post.get(field, ""):
                        post[field] = _CHARACTER_REFERENCE.sub(_decode_reference, post[field])
                    field = None
                elif name == "thread" and not skip:
                    yield thread, span
            elif field and len(post.setdefault(field, "")) <= MAX_POST_CHARACTERS:
                post[field] += value
        if not span.line:
            hint = "the XML formats are SemEval Task 3 and Stack Exchange's Posts.xml"
            raise DataError("found neither <Thread> nor <row> elements", span, hint)


def _decode_reference(match: re.Match[str]) -> str:
    return html.unescape(match[0])


def _build_post(attributes: dict[str, str], prefix: str, span: Span) -> dict[Any, Any]:
    return {
        "id": attributes.get(f"{prefix}_ID"),
        "author": attributes.get(f"{prefix}_USERNAME", attributes.get(f"{prefix}_USERID")),
        "time": attributes.get(f"{prefix}_DATE"),
        "text": "",
        SPAN_KEY: span,
    }
