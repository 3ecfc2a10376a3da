from collections import Counter
from datetime import UTC, datetime, timedelta
from math import ceil, sqrt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlnqa import Names, Post, Thread
from mlnqa.threads.batch import build_batch
from mlnqa.threads.evidence.paper import predicates


def build_thread(*texts):
    return Thread(Post(texts[0]), tuple(Post(text, str(n)) for n, text in enumerate(texts[1:], 1)))


def get_true_atoms(predicate, *threads):
    """The atoms, with posts numbered through the batch."""
    atoms = predicate(build_batch(threads))
    columns = [
        [c.names[code] for code in c.codes] if isinstance(c, Names) else np.asarray(c).tolist()
        for c in atoms.columns
    ]
    rows = list(zip(*columns, strict=True))
    return {row for n, row in enumerate(rows) if atoms.values is None or atoms.values[n]}


def test_position_predicates_index_across_threads():
    threads = build_thread("q", "a", "b"), build_thread("q"), build_thread("q", "a")
    assert get_true_atoms(predicates.question, *threads) == {(0,), (3,), (4,)}
    assert get_true_atoms(predicates.first, *threads) == {(1,), (5,)}
    assert get_true_atoms(predicates.neighbor, *threads) == {(0, 1), (1, 2), (4, 5)}


def test_timegap_requires_both_timestamps():
    start = datetime(2026, 1, 1, tzinfo=UTC)
    replies = (Post("a", time=start + timedelta(minutes=10)), Post("b"))
    assert get_true_atoms(predicates.timegap, Thread(Post("q", time=start), replies)) == {
        (0, 1, "30min")
    }


def test_ngrams_respect_sentence_boundaries():
    one = build_thread("塩を足す。美味しいよ!")
    assert get_true_atoms(predicates.lastunigram, one) == {(0, "足す"), (0, "よ")}
    assert get_true_atoms(predicates.bigram, one) == {
        (0, "塩 を"),
        (0, "を 足す"),
        (0, "美味しい よ"),
    }


@pytest.mark.parametrize(
    ("predicate", "one", "other"),
    [
        (predicates.antonym, "値段が高いです", "安かった"),
        (predicates.antonym, "keep it cold", "serve it hot"),
        (predicates.sameurl, "https://example.com/a を見て", "see www.example.com/a/."),
        (predicates.samequoted, "「再起動」を押す", 'press "再起動"'),
        (predicates.samene, "東京がいい", "私も東京です"),
        (predicates.samene, "try Ooredoo", "avoid OOREDOO"),
    ],
)
def test_shared_item_predicates_match_within_thread(predicate, one, other):
    assert get_true_atoms(predicate, build_thread("", one, "", other), build_thread("", other)) == {
        (1, 3)
    }


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("Reason", "パンを焼きました。なぜ膨らまないのですか?"),
        ("Way", "CPUが外れません。どうやって剥がせばいいですか?"),
        ("Place", "Where can I buy a bike?"),
        ("Number", "I am new here. How much is the rent?"),
        ("Person", "この曲を歌っているのは誰ですか"),
        ("YesNo", "冷凍できますか"),
        ("Other", ""),
    ],
)
def test_questiontype_matches_cues(kind, text):
    assert get_true_atoms(predicates.questiontype, build_thread(text)) == {(kind,)}


def test_focus_predicates_match_focus_noun():
    threads = (
        build_thread(
            "余った白菜があります。どんな料理がいいですか?", "白菜の漬物", "鍋料理", "中華料理"
        ),
        build_thread("Where can I find a dentist?", "near the mall", "in Doha"),
    )
    assert get_true_atoms(predicates.questionfocus, *threads) == {(0,), (2,), (3,), (4,)}
    assert get_true_atoms(predicates.samefocus, *threads) == {(0, 2), (0, 3), (2, 3)}
    assert get_true_atoms(predicates.focusedneclass, *threads) == {(6,)}


sentences = st.lists(
    st.lists(st.sampled_from(["cat", "dog", "eel", "fox"]), max_size=4), max_size=3
)


@given(st.lists(st.lists(sentences, min_size=1, max_size=3), max_size=3))
def test_scosine_matches_reference_implementation(threads):
    def cosine(one, other):
        a, b = Counter(one), Counter(other)
        norms = sqrt(sum(n * n for n in a.values()) * sum(n * n for n in b.values()))
        return sum(a[word] * b[word] for word in a) / (norms or 1)

    expected, start = set(), 0
    for posts in threads:
        for j, later in enumerate(posts):
            for i, earlier in enumerate(posts[:j]):
                best = max((cosine(a, b) for a in earlier for b in later), default=0)
                expected.add((start + i, start + j, ceil(round(best * 10, 6))))
        start += len(posts)
    built = [build_thread(*("\n".join(map(" ".join, post)) for post in posts)) for posts in threads]
    assert get_true_atoms(predicates.scosine, *built) == expected
