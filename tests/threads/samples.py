from functools import cache
from pathlib import Path

import mlnqa

ROOT = Path(__file__).resolve().parents[2]
SMALL_RULES = """
#include "paper-observed"
#include "paper-relations"
hasqarelation(q, j)
relation(i, j)
lastunigram(j, +w) => hasqarelation(q, j)
scosine(i, j, +s) => relation(i, j)
aarelation(i, j, Equivalence) ^ aarelation(j, k, Equivalence) => aarelation(i, k, Equivalence)
"""


@cache
def load_corpus(name):
    return tuple(mlnqa.read_threads(ROOT / "corpora" / f"{name}.jsonl"))


def build_thread(answers, relations=(), confidences=None, question="q"):
    """`answers` has a y, n or ? for each reply, and relations are (earlier, later, label)."""
    replies = tuple(
        mlnqa.Post(
            "text", str(n), is_answer={"y": True, "n": False}.get(mark), confidence=confidence
        )
        for n, (mark, confidence) in enumerate(
            zip(answers, confidences or [None] * len(answers), strict=True), 1
        )
    )
    related = tuple(mlnqa.Relation(str(i), str(j), label) for i, j, label in relations)
    return mlnqa.Thread(mlnqa.Post(question), replies, related)
