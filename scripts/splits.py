"""The threads that the built-in models train on, are tuned on, and are measured on."""

import re
import zlib
from itertools import filterfalse
from pathlib import Path

from labelled_data import ROOT, load_argkp, load_debates, load_perspectrum, load_stack_exchange

from mlnqa.posts import read_threads

GENRES = ("cook", "pc", "love")
VALIDATION_SITES = ("coffee", "genai")
VALIDATION_PERCENT = 12
ARGKP_VALIDATION_TOPICS = ("train-1", "train-9", "train-15", "train-22")
# The subjects of ArgKP's development topics, which other training sets must not teach.
_ARGKP_TEST_SUBJECTS = re.compile(r"uniform|\bguns?\b|\barms\b|austerity|affirmative", re.I)
REAL_SETS = {
    "japanese": "japanese-pairs",
    "stackexchange": "stackexchange",
    "forum": "qatar-living",
}


def load_corpora():
    return list(read_threads(sorted((ROOT / "corpora").glob("*.jsonl"))))


def is_corpus_test(thread):
    """Every fifth thread of the paper's genres. No choice of design looked at these."""
    return thread.category in GENRES and int(thread.id.rpartition("-")[2]) % 5 == 0


def load_real_threads(public, name):
    """Return the set `name` of `REAL_SETS`. No built-in model is trained on any part of it."""
    return list(read_threads(Path(public) / "labelled" / f"{REAL_SETS[name]}.jsonl"))


def is_real_test(thread):
    """The half of the real threads whose scores no choice of design looked at."""
    return zlib.crc32(thread.id.encode()) % 2 == 1


def load_opinion_tests(public):
    """Return the published development splits, which serve as test splits here."""
    return {
        "perspectrum": load_perspectrum(public)["dev"],
        "argkp": [t for t in load_argkp(public) if t.extra["topic"].startswith("dev")],
    }


def _has_test_subject(thread):
    return _ARGKP_TEST_SUBJECTS.search(thread.question.title or thread.question.text)


def load_training_threads(public, *, from_points=False):
    """Return what the built-in models learn from, including the validation threads.

    If `from_points`, the relations of Stack Exchange threads are derived from their points.
    """
    opinions = [
        *load_perspectrum(public)["train"],
        *load_argkp(public),
        *load_argkp(public, unmatched=True),
        *load_debates(public),
    ]
    return [
        *(thread for thread in load_corpora() if not is_corpus_test(thread)),
        *load_stack_exchange(public, from_points=from_points),
        *filterfalse(_has_test_subject, opinions),
    ]


def is_validation(thread):
    """Two whole sites, four whole topics of ArgKP, and a sample of the other questions."""
    if thread.category == "argkp":
        return thread.extra["topic"] in ARGKP_VALIDATION_TOPICS
    question_hash = zlib.crc32(thread.question.text.encode())
    return thread.category in VALIDATION_SITES or question_hash % 100 < VALIDATION_PERCENT
