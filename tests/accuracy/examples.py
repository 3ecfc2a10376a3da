from dataclasses import replace
from functools import cache
from pathlib import Path

from mlnqa import Post, Thread
from mlnqa.posts import read_threads

CORPORA = Path(__file__).resolve().parents[2] / "corpora"


@cache
def load_corpus(name):
    return list(read_threads(CORPORA / f"{name}.jsonl"))


def build_thread(question, *replies, id="t"):
    posts = (r if isinstance(r, Post) else Post(r) for r in replies)
    numbered = tuple(replace(post, id=str(n)) for n, post in enumerate(posts, 1))
    return Thread(Post(question, "q"), numbered, id=id)


def get_labels(result):
    return {(r.earlier, r.later): r.label for r in result.relations}
