"""The schema of a response, and the conversion of a thread's responses to its evidence."""

import re
from collections import Counter
from functools import cache
from typing import Annotated, Any, Literal

from mlnqa.errors import UsageError, format_extra_hint
from mlnqa.posts.thread import Post, Thread
from mlnqa.threads.evidence.llm.prompt import Part, get_content
from mlnqa.threads.llm_evidence import EvidenceRecord
from mlnqa.threads.quotations import strip_quotations

try:
    from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
    from pydantic.functional_validators import BeforeValidator
except ImportError:
    raise UsageError("pydantic is not installed", hint=format_extra_hint("llm")) from None

_MAX_EARLIER_POINTS = 80
_MAX_LABEL_LENGTH = 100
_STANCES = {"no": -1, "neither": 0, "yes": 1}
_WORD = re.compile(r"\w+")
_MAX_WHOLE_WORD_LENGTH = 3  # word characters; a longer quotation may omit a suffix
_WORD_BOUNDARY = r"(?:(?<![a-zA-Z0-9])|(?![a-zA-Z0-9]))"  # Japanese has no spaces

# A server that ignores the schema may return other spellings of these values.
_NULL_AS_EMPTY = BeforeValidator(lambda value: [] if value is None else value)
_NORMALIZED_STANCE = BeforeValidator(
    lambda value: "neither" if value is None else str(value).strip().lower()
)

type LabelPair = Annotated[list[str], Field(min_length=2, max_length=2)]


class _Record(BaseModel):
    # Strict decoding needs closed objects; validation still ignores further keys.
    model_config = ConfigDict(json_schema_extra={"additionalProperties": False})


class Quotation(_Record):
    point: str
    quote: str


class Reply(_Record):
    answer: bool
    stance: Annotated[Literal["yes", "no", "neither"], _NORMALIZED_STANCE]
    points: Annotated[list[Quotation], _NULL_AS_EMPTY]


@cache
def build_response_model(numbers: tuple[str, ...]) -> type[BaseModel]:
    """Return the model of a response that covers each of the reply `numbers`."""
    fields: dict[str, Any] = dict.fromkeys(numbers, Reply)
    return create_model(
        "Response",
        __base__=_Record,
        points=Annotated[list[str], _NULL_AS_EMPTY],
        replies=create_model("Replies", __base__=_Record, **fields),
        conflicts=Annotated[list[LabelPair], _NULL_AS_EMPTY],
        builds_on=Annotated[list[LabelPair], _NULL_AS_EMPTY],
    )


@cache
def build_response_schema(numbers: tuple[str, ...]) -> dict[str, Any]:
    return build_response_model(numbers).model_json_schema()


def parse_response(text: str, part: Part) -> Any:
    """Parse the JSON object in `text`, which may be in a code fence, or raise `ValueError`."""
    text = text.rpartition("</think>")[2] if text.lstrip().startswith("<think>") else text
    model = build_response_model(tuple(part))
    try:
        return model.model_validate_json(text[text.find("{") : text.rfind("}") + 1])
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc'])) or 'JSON'}: {e['msg']}" for e in error.errors())
        raise ValueError("; ".join(problems)) from None


def find_quotation(quote: str, reply: Post, own_text: str) -> tuple[int, int] | None:
    """Return the span of `quote` in `reply`, ignoring letter case, spacing and punctuation.

    `own_text` is `reply.text` without the lines that quote other posts. A span that lies within
    those lines does not count.
    """
    content, quote, words = get_content(reply), quote.strip(), _WORD.findall(quote)
    length = sum(map(len, words))
    if not 0 < length <= len(content):  # without a word, only a whole reply such as an emoji counts
        return (0, len(content)) if quote and quote == content.strip() else None
    quoted_lines = set(reply.text.split("\n")) - set(own_text.split("\n"))
    masked = "\n".join(
        " " * len(line) if line in quoted_lines else line for line in content.split("\n")
    )
    patterns = [re.escape(quote)]
    if length > 1:  # "C++" must not match "C#"
        patterns.append("(?i:" + r"\W*+".join(words) + ")")
    suffix = _WORD_BOUNDARY if length <= _MAX_WHOLE_WORD_LENGTH else ""
    for pattern in patterns:
        for match in re.finditer(_WORD_BOUNDARY + pattern + suffix, content):
            if _WORD.search(masked, *match.span()):
                return match.span()
    return None


class EvidenceBuilder:
    """Merges the responses for the parts of one thread. Points are identified by their labels."""

    def __init__(self, thread: Thread) -> None:
        texts = zip(thread.replies, strip_quotations(thread)[1:], strict=True)
        self._own_texts = {reply.id: text for reply, text in texts}
        self.record = EvidenceRecord(answers={}, conflicts=[], builds_on=[], rejected_quotations=0)
        self._points: dict[str, int] = {}
        self._mention_counts: Counter[str] = Counter()

    def list_earlier_points(self) -> list[str]:
        """Return the most mentioned labels, and among equals the latest."""
        counts, points = self._mention_counts, self._points
        labels = sorted(points, key=lambda label: (-counts[label], -points[label]))
        return labels[:_MAX_EARLIER_POINTS]

    def add_response(self, part: Part, response: Any) -> None:
        for number, reply in part.items():
            if (reading := getattr(response.replies, number)).answer:
                self._add_answer(reply, reading)
        for pairs, output in (
            (response.conflicts, self.record["conflicts"]),
            (response.builds_on, self.record["builds_on"]),
        ):
            for labels in pairs:
                first, second = (self._points.get(_normalize_label(label)) for label in labels)
                if first is not None and second is not None and first != second:
                    output.append([first, second])

    def _add_answer(self, reply: Post, reading: Reply) -> None:
        spans: dict[str, tuple[int, int]] = {}
        for quotation in reading.points:
            span = find_quotation(quotation.quote, reply, self._own_texts[reply.id])
            if span and (label := _normalize_label(quotation.point)):
                spans.setdefault(label, span)
            else:
                self.record["rejected_quotations"] += 1
        self._mention_counts.update(spans.keys())
        self.record["answers"][reply.id] = {
            "stance": _STANCES[reading.stance],
            "points": [
                [self._points.setdefault(label, len(self._points)), *span]
                for label, span in spans.items()
            ],
        }


def _normalize_label(label: str) -> str:
    return " ".join(label.casefold().split()).rstrip(".")[:_MAX_LABEL_LENGTH]
