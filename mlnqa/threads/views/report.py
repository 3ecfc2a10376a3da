"""The HTML report: a self-contained page with inline data, CSS and JavaScript."""

import base64
import hashlib
import html
import io
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from itertools import chain, count, islice
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from mlnqa.posts.thread import Relation
from mlnqa.posts.writers import build_thread_record, format_json_line
from mlnqa.threads.decoding.decoded_thread import DecodedThread
from mlnqa.threads.decoding.excerpts import ExcerptSelector, needs_parent
from mlnqa.threads.deleted import is_deleted
from mlnqa.threads.points.endorsements import iter_endorsements
from mlnqa.threads.points.mention import compute_rank_key
from mlnqa.threads.views.labelling_queue import build_queue
from mlnqa.threads.views.report_migration import Migrations, compute_thread_key, read_migrations
from mlnqa.utils.atomic_write import StrPath, open_output, open_output_directory

MAX_THREADS_PER_FILE = 2000
THREADS_PER_PAGE = 500
_OUTPUT_FILE_PATTERN = r"index\.html|page-\d+\.html"
_SCRIPTS = (
    *("dom", "words", "storage", "strings", "state", "view", "corrections", "post"),
    *("diagram", "reasons", "pair", "thread", "index", "queue", "main"),
)
_EXCERPT_LENGTH = 280
_INDEX_POINT_COUNT = 3


def serialize_thread(result: DecodedThread, min_confidence: float | None) -> str:
    """Return one data line: the index entry and the payload, as tab-separated JSON."""
    digest, scheme = result.digest(min_confidence).to_dict(), result.scheme
    record, queue = build_thread_record(replace(result, relations=())), build_queue(result)
    given = _get_given_labels(result)
    entry = {
        "key": compute_thread_key(record),
        "id": result.id,
        "title": " ".join((result.question.title or result.question.text)[:200].split()),
        "category": result.category,
        "answerCount": len(result.replies) - len(digest["non_answers"]),
        "disputeCount": len(digest["disputes"]),
        "topPoints": [[p["text"], p["people"]] for p in digest["points"][:_INDEX_POINT_COUNT]],
        "uncertainty": round(queue.uncertainty, 3),
        "hasGivenLabels": any(given.values()),
    }
    rules: dict[str, int] = {}
    relations = [_serialize_relation(relation, rules) for relation in result.relations]
    selector = ExcerptSelector(result.question, result.replies)
    excerpts = ((r, selector.select_excerpt(r, _EXCERPT_LENGTH)) for r in result.replies)
    payload = {
        "record": record,
        "relations": relations,
        "rules": list(rules),
        "labels": [[label, scheme.kind(label)] for label in scheme.labels],
        "digest": digest,
        "excerpts": [[r.id, text] for r, text in excerpts if text.split() != r.text.split()],
        "needsParent": [r.id for r in result.replies if "parent" in r.extra and needs_parent(r)],
        "ranking": [reply.id for reply in sorted(result.replies, key=compute_rank_key)],
        "endorsements": [
            [endorsing, endorsed] for endorsed, endorsing in iter_endorsements(result)
        ],
        "stances": list(result.details.get("inferred_stances", {}).items()),
        "given": given,
        "queue": queue.items,
        "notes": result.caveats,
    }
    return _escape_json(format_json_line(entry)[:-1] + "\t" + format_json_line(payload))


def _escape_json(text: str) -> str:
    """Escape "<", so that post text cannot close the enclosing script element."""
    return text.replace("<", "\\u003c")


def _get_given_labels(result: DecodedThread) -> dict[str, list[Any]]:
    """Return the labels that --keep-labels fixed, which are those with a probability of 1."""
    answers = [r for r in result.replies if r.confidence in (0, 1) and not is_deleted(r)]
    return {
        "answers": [[reply.id, reply.confidence == 1] for reply in answers],
        "labels": [[r.earlier, r.later, r.label] for r in result.relations if r.confidence == 1],
    }


def _serialize_relation(relation: Relation, rule_indices: dict[str, int]) -> list[Any]:
    """Return `relation` as an array. Its rules are added to `rule_indices`."""
    return [
        relation.earlier,
        relation.later,
        relation.label,
        relation.confidence and round(relation.confidence, 3),
        [round(probability, 3) for probability in relation.probabilities],
        [
            [rule_indices.setdefault(rule, len(rule_indices)), _serialize_score(score)]
            for rule, score in relation.reasons
        ],
    ]


def _serialize_score(score: float) -> float | None:
    """Round `score`. Return None for a hard rule's infinite score, which JSON cannot represent."""
    return round(score, 2) if abs(score) < float("inf") else None


def write_report(lines: Iterable[str], path: StrPath | None, inputs: Sequence[StrPath]) -> None:
    """Write `lines` to `path` as a report.

    The report is paginated if `path` is a directory, or if there are more than
    `MAX_THREADS_PER_FILE` lines.
    """
    name = os.fspath(path or "-")
    target = Path(name)
    if name.endswith(("/", os.sep)) or target.is_dir():
        migrations = read_migrations([target / "index.html", *target.glob("page-*.html")])
        with (
            open_output_directory(name, _OUTPUT_FILE_PATTERN, inputs) as directory,
            open(directory / "index.html", "w", encoding="utf-8") as index,
        ):
            index_lines = _write_pages(iter(lines), directory, "", "index.html", migrations)
            _write_page(index, index_lines, migrations)
        return
    page_directory = target.with_name(f"{target.stem}-pages")
    migrations = read_migrations([target, *page_directory.glob("page-*.html")])
    with open_output(path, inputs) as file, tempfile.TemporaryFile("w+", encoding="utf-8") as spool:
        lines = iter(lines)
        spool.writelines(islice(lines, MAX_THREADS_PER_FILE))
        spool.seek(0)
        lookahead = list(islice(lines, 1))
        all_lines = chain(spool, lookahead, lines)
        if not lookahead or name == "-" or (target.exists() and not target.is_file()):
            _write_page(file, all_lines, migrations)
            return
        with open_output_directory(page_directory, _OUTPUT_FILE_PATTERN, inputs) as directory:
            prefix, index_url = (
                f"{_quote_filename(page_directory.name)}/",
                f"../{_quote_filename(target.name)}",
            )
            index_lines = _write_pages(all_lines, directory, prefix, index_url, migrations)
            _write_page(file, index_lines, migrations)


def _quote_filename(name: str) -> str:
    return quote(os.fsencode(name))


def _write_pages(
    lines: Iterator[str], directory: Path, prefix: str, index_url: str, migrations: Migrations
) -> Iterator[str]:
    """Write the pages to `directory`, and yield `lines` with each payload replaced by a URL.

    Each page removes its own threads from `migrations`.
    """
    for number in count(1):
        page = list(islice(lines, THREADS_PER_PAGE))
        if not page:
            return
        name = f"page-{number:04}.html"
        keys = (json.loads(line.partition("\t")[0])["key"] for line in page)
        page_migrations = {key: migrations.pop(key) for key in keys if key in migrations}
        with open(directory / name, "w", encoding="utf-8") as file:
            _write_page(file, page, page_migrations, index_url)
        link = json.dumps(prefix + name)
        yield from (line.partition("\t")[0] + f"\t{link}\n" for line in page)


def _write_page(
    file: IO[str], lines: Iterable[str], migrations: Migrations, index_url: str | None = None
) -> None:
    top, middle, bottom = _load_template()
    file.write(top)
    file.writelines(lines)
    settings = json.dumps({"home": index_url, "migrations": migrations}, separators=(",", ":"))
    file.write(middle + _escape_json(settings) + bottom)


@cache
def _load_template() -> list[str]:
    """Return the page template, split at the placeholders for the threads and the settings."""
    assets = files(__package__) / "page"

    def read_asset(name: str) -> str:
        return (assets / name).read_text(encoding="utf-8")

    script = "\n".join(read_asset(f"{name}.js") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = (
        read_asset("page.html")
        .replace("{hash}", digest)
        .replace("{style}", read_asset("style.css"))
    )
    return page.replace("{script}", script).split("{data}")


def render_iframe(result: DecodedThread) -> str:
    """Return the report in a sandboxed iframe, which isolates its CSS and JavaScript."""
    page = io.StringIO()
    _write_page(page, [serialize_thread(result, None)], {})
    return (
        '<iframe title="Digest of the thread"'
        ' sandbox="allow-scripts allow-downloads allow-popups"'
        ' style="width: 100%; height: 640px; border: 0; resize: vertical"'
        f' srcdoc="{html.escape(page.getvalue())}"></iframe>'
    )
