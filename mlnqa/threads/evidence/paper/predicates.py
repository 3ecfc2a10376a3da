"""The observed predicates of Yokono et al. (2011). Those on two posts take the earlier first."""

import re
from collections.abc import Iterable
from functools import cache
from importlib import resources

import numpy as np

from mlnqa.logic.evidence import Symbols
from mlnqa.predicates.batch import Atoms, Batch, Names
from mlnqa.predicates.decorator import predicate
from mlnqa.threads.batch import get_pairs, get_posts, tokens
from mlnqa.threads.evidence.paper.overlap import find_pairs_sharing_item, join_keys
from mlnqa.threads.evidence.paper.question_types import EXPECTED_ENTITIES, get_question_analysis
from mlnqa.threads.text import Entity, PartOfSpeech
from mlnqa.utils.arrays import BoolArray

FEATURE_VERSION = 1

_TIME_GAP_BINS = {
    "5min": 300,
    "30min": 1800,
    "2h": 7200,
    "12h": 43200,
    "2d": 172800,
}  # upper ends, seconds
_COSINE_BINS = 10
_QUOTED = re.compile(r'「([^「」\n]{1,80})」|『([^『』\n]{1,80})』|["“]([^"“”\n]{1,80})["”]')


@predicate(batch=True)
def question(batch: Batch) -> Atoms:
    return Atoms(get_posts(batch).starts)


@predicate(batch=True)
def reply(batch: Batch) -> Atoms:
    return Atoms(np.flatnonzero(get_posts(batch).position > 0))


@predicate(batch=True)
def first(batch: Batch) -> Atoms:
    return Atoms(np.flatnonzero(get_posts(batch).position == 1))


@predicate(batch=True)
def neighbor(batch: Batch) -> Atoms:
    later = np.flatnonzero(get_posts(batch).position > 0)
    return Atoms(later - 1, later)


@predicate(batch=True)
def timegap(batch: Batch) -> Atoms:
    times = np.array([p.time.timestamp() if p.time else np.nan for p in get_posts(batch).objects])
    earlier, later = get_pairs(batch)
    gaps = np.abs(times[later] - times[earlier])
    bins = Names(np.searchsorted(list(_TIME_GAP_BINS.values()), gaps), [*_TIME_GAP_BINS, "longer"])
    return Atoms(earlier, later, bins, values=~np.isnan(gaps))


@predicate(batch=True)
def unigram(batch: Batch) -> Atoms:
    text = tokens(batch)
    words = Names(text.word, text.vocabulary.names)
    return Atoms(text.text, words, values=text.part != PartOfSpeech.PUNCTUATION)


@predicate(batch=True)
def bigram(batch: Batch) -> Atoms:
    text = tokens(batch)
    names, is_word = text.vocabulary.names, text.part != PartOfSpeech.PUNCTUATION
    token_indices = np.flatnonzero(is_word[:-1] & is_word[1:] & (np.diff(text.sentence) == 0))
    keys = text.word[token_indices].astype(np.int64) * len(names) + text.word[token_indices + 1]
    keys, codes = np.unique(keys, return_inverse=True)
    firsts, seconds = (keys // len(names)).tolist(), (keys % len(names)).tolist()
    bigrams = [f"{names[a]} {names[b]}" for a, b in zip(firsts, seconds, strict=True)]
    return Atoms(text.text[token_indices], Names(codes, bigrams))


@predicate(batch=True)
def lastunigram(batch: Batch) -> Atoms:
    text = tokens(batch)
    token_indices = np.flatnonzero(text.part != PartOfSpeech.PUNCTUATION)
    token_indices = token_indices[np.diff(text.sentence[token_indices], append=-1) != 0]
    return Atoms(text.text[token_indices], Names(text.word[token_indices], text.vocabulary.names))


@predicate(batch=True)
def antonym(batch: Batch) -> Atoms:
    text = tokens(batch)
    codes = text.vocabulary.codes
    present = [(codes[a], codes[b]) for a, b in _load_antonyms() if a in codes and b in codes]
    word, opposite = np.array(present + [pair[::-1] for pair in present], int).reshape(-1, 2).T
    token_indices = np.flatnonzero(text.content & np.isin(text.lemma, word))
    token, entry = join_keys(text.lemma[token_indices], word)
    opposites = (text.text[token_indices][token], opposite[entry])
    return Atoms(
        *find_pairs_sharing_item(
            get_posts(batch).example,
            opposites,
            (text.text[token_indices], text.lemma[token_indices]),
        )
    )


@predicate(batch=True)
def sameurl(batch: Batch) -> Atoms:
    return _build_shared_item_atoms(batch, tokens(batch).urls)


@predicate(batch=True)
def samequoted(batch: Batch) -> Atoms:
    texts = tokens(batch).texts
    return _build_shared_item_atoms(
        batch, (["".join(m).lower() for m in _QUOTED.findall(text)] for text in texts)
    )


@predicate(batch=True)
def samene(batch: Batch) -> Atoms:
    text = tokens(batch)
    named = np.isin(text.entity, (Entity.PERSON, Entity.PLACE, Entity.NAME))
    names = (text.text[named], text.lemma[named])
    return Atoms(*find_pairs_sharing_item(get_posts(batch).example, names, names))


@predicate(batch=True)
def questiontype(batch: Batch) -> Atoms:
    return Atoms(get_question_analysis(batch).types, example=np.arange(len(batch.examples)))


@predicate(batch=True)
def questionfocus(batch: Batch) -> Atoms:
    return Atoms(np.flatnonzero(batch.shared(_compute_focus_mask)))


@predicate(batch=True)
def samefocus(batch: Batch) -> Atoms:
    earlier, later = get_pairs(batch)
    has_focus = batch.shared(_compute_focus_mask)
    return Atoms(earlier, later, values=has_focus[earlier] & has_focus[later])


@predicate(batch=True)
def focusedneclass(batch: Batch) -> Atoms:
    text = tokens(batch)
    asked = np.zeros((len(batch.examples), len(Entity)), bool)
    for thread, kind in enumerate(get_question_analysis(batch).types):
        asked[thread, list(EXPECTED_ENTITIES.get(kind, ()))] = True
    return Atoms(text.text, values=asked[get_posts(batch).example[text.text], text.entity])


@predicate(batch=True)
def scosine(batch: Batch) -> Atoms:
    """Bin 0 is no content word in common; bin n, a cosine over (n - 1)/10 and up to n/10."""
    from mlnqa.threads.evidence.paper.cosines import compute_max_cosines

    bins = np.ceil(compute_max_cosines(batch) * _COSINE_BINS - 1e-9).astype(int)
    return Atoms(*get_pairs(batch), bins)


def _compute_focus_mask(batch: Batch) -> BoolArray:
    text, all_posts = tokens(batch), get_posts(batch)
    matches = text.lemma == get_question_analysis(batch).focus[all_posts.example[text.text]]
    return np.bincount(text.text[matches], minlength=len(all_posts)) > 0


def _build_shared_item_atoms(batch: Batch, by_post: Iterable[list[str]]) -> Atoms:
    matches = [(post, item) for post, items in enumerate(by_post) for item in items]
    post_items = (
        np.array([post for post, _ in matches], int),
        Symbols().encode([i for _, i in matches]),
    )
    return Atoms(*find_pairs_sharing_item(get_posts(batch).example, post_items, post_items))


@cache
def _load_antonyms() -> list[list[str]]:
    files = (resources.files("mlnqa.threads") / "lexicon").iterdir()
    tables = [file.read_text("utf-8") for file in files if file.name.startswith("antonyms")]
    return [line.split("\t") for table in tables for line in table.splitlines()]
