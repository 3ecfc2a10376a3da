"""Convert the labelled sets of `PUBLIC` (docs/data.md) and labels/ to threads."""

import gzip
import json
import random
import zlib
from dataclasses import replace
from itertools import batched, combinations
from pathlib import Path

from mlnqa.posts import Post, Relation, Thread, parse_thread, read_threads
from mlnqa.threads.point_sets import derive_relation

ROOT = Path(__file__).resolve().parents[1]
OPINIONS_PER_THREAD = 12
# Per debate, in file order: the index of the affirmative or first side among its sorted sides.
DEBATE_FIRST_SIDES = (1, 1, 1, 0, 0, 1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1)
JNLI_LABELS = {"entailment": "summary", "contradiction": "contradiction"}


def read_records(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def apply_labels(thread, record, from_points):
    """Return `thread` with the labels of `record`, a line of labels/stackexchange.jsonl.

    If `from_points`, the relations are derived from the points instead.
    """
    replies, answers = [], []
    for reply, labels in zip(thread.replies, record["replies"], strict=True):
        if zlib.crc32(reply.text.encode()) != labels["crc32"]:
            raise ValueError(f"the text of reply {reply.id} differs from the labelled text")
        extra = dict(reply.extra)
        if points := labels["points"]:
            extra |= {"stance_label": labels.get("stance", 0), "point_labels": points}
            answers.append((reply.id, {point for point, _, _ in points}))
        replies.append(replace(reply, is_answer=bool(points), extra=extra))
    conflicts, builds_on = (set(map(tuple, record[name])) for name in ("conflicts", "builds_on"))
    pairs = combinations((reply.id for reply in replies), 2)
    direct = dict(zip(pairs, record["relations"], strict=True))
    relations = tuple(
        Relation(i, j, derive_relation(a, b, conflicts, builds_on) if from_points else direct[i, j])
        for (i, a), (j, b) in combinations(answers, 2)
    )
    return replace(thread, replies=tuple(replies), relations=relations)


def load_stack_exchange(public, *, from_points=False):
    """Return the threads of labels/, with the site as their category."""
    directory = Path(public) / "stackexchange"
    sites = {path: read_threads(path) for path in directory.glob("*.xml")}
    sites |= {path: map(parse_thread, read_records(path)) for path in directory.glob("*.gz")}
    threads = {
        (path.name.partition("-")[0], thread.id): thread
        for path, site in sites.items()
        for thread in site
    }
    labelled = []
    for line in (ROOT / "labels" / "stackexchange.jsonl").read_text().splitlines():
        record = json.loads(line)
        site, thread_id = record["site"], record["id"]
        thread = replace(threads[site, thread_id], id=f"{site}-{thread_id}", category=site)
        # A reply without points is filed as an answer too, which would contradict its label.
        replies = [
            replace(reply, extra={k: v for k, v in reply.extra.items() if k != "posted_as"})
            for reply in thread.replies
        ]
        labelled.append(apply_labels(replace(thread, replies=tuple(replies)), record, from_points))
    return labelled


def _split_opinions(record, category, opinions, label_same_side, seed=0):
    """Shuffle `opinions`, triples of (reply record, stance, point IDs), into small threads."""
    opinions = random.Random(f"{record['id']} {seed}").sample(opinions, len(opinions))
    thread_count = max(1, round(len(opinions) / OPINIONS_PER_THREAD))
    size = -(-len(opinions) // thread_count)
    question = Post(record["question"]["text"], title=record["question"].get("title", ""))
    for index, part in enumerate(batched(opinions, size, strict=False)):
        replies = []
        for reply, stance, points in part:
            extra = {"stance_label": stance}
            if points:
                extra["point_labels"] = [[point, 0, len(reply["text"])] for point in sorted(points)]
            replies.append(Post(reply["text"], reply["id"], is_answer=True, extra=extra))
        relations = tuple(
            Relation(a[0]["id"], b[0]["id"], label)
            for a, b in combinations(part, 2)
            if (label := "contradiction" if a[1] != b[1] else label_same_side(a, b))
        )
        thread_id = f"{category}-{record['id']}-{seed}-{index}"
        yield Thread(
            question, tuple(replies), relations, thread_id, category, {"topic": record["id"]}
        )


def _label_by_points(earlier, later):
    """Return None if an opinion has no point, unless the other's points were ruled out for it."""
    if earlier[2] and later[2]:
        return derive_relation(earlier[2], later[2])
    known, unknown = (earlier, later) if earlier[2] else (later, earlier)
    excluded = {int(name.rpartition("_")[2]) for name in unknown[0]["not_key_points"]}
    return "unrelated" if known[2] and known[2] <= excluded else None


def load_perspectrum(public):
    """Return the threads of each published split. Opposite sides count as a contradiction."""
    splits = {"train": [], "dev": []}
    for record in read_records(Path(public) / "opinions" / "perspectrum.jsonl.gz"):
        replies = {reply["id"]: reply for reply in record["replies"]}.values()
        opinions = [(r, 1 if r["stance"] == "SUPPORT" else -1, {r["cluster"]}) for r in replies]
        if len(opinions) > 1:
            splits[record["split"]] += _split_opinions(
                record, "perspectrum", opinions, _label_by_points
            )
    return splits


def load_argkp(public, *, unmatched=False):
    """Return threads of the arguments with a key point, or of all of them if `unmatched`."""
    threads = []
    for record in read_records(Path(public) / "opinions" / "argkp.jsonl.gz"):
        opinions = [
            (reply, reply["stance"], {int(name.rpartition("_")[2]) for name in reply["key_points"]})
            for reply in record["replies"]
            if unmatched or reply["key_points"]
        ]
        threads += _split_opinions(record, "argkp", opinions, _label_by_points, int(unmatched))
    return threads


def load_debates(public):
    """Return threads of debate posts. Two posts of one side share at least their verdict."""
    threads = []
    records = read_records(Path(public) / "opinions" / "debates.jsonl.gz")
    for record, side_index in zip(records, DEBATE_FIRST_SIDES, strict=True):
        first = sorted({reply["stance"] for reply in record["replies"]})[side_index]
        opinions = [(r, 1 if r["stance"] == first else -1, set()) for r in record["replies"]]
        threads += _split_opinions(record, "debates", opinions, lambda a, b: "partial")
    return threads


def load_jglue(public, count):
    """Return `count` sentence pairs of JNLI and of JSTS, as threads without a question."""

    def label_similarity(score):
        return "equivalence" if score >= 4 else "unrelated" if score <= 1.4 else None

    threads = []
    for name, get_label in (("jnli", JNLI_LABELS.get), ("jsts", label_similarity)):
        records = read_records(Path(public) / "jglue" / f"{name}-train.jsonl.gz")
        records = [record for record in records if get_label(record["label"])]
        threads += [
            Thread(
                Post(""),
                (Post(record["sentence1"], "1"), Post(record["sentence2"], "2")),
                (Relation("1", "2", get_label(record["label"])),),
                f"{name}-{record['sentence_pair_id']}",
                "jglue",
            )
            for record in random.Random(0).sample(records, count)
        ]
    return threads
