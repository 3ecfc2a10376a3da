"""The maximum cosine similarity between the sentences of two posts."""

import numpy as np
from numpy.typing import NDArray

from mlnqa.predicates.batch import Batch, Indices
from mlnqa.threads.batch import get_pairs, get_posts, tokens
from mlnqa.threads.evidence.paper.overlap import count_pairs
from mlnqa.utils.jit.compiler import kernel


def compute_max_cosines(batch: Batch) -> NDArray[np.float64]:
    """Return the maximum sentence cosine per post pair, over content-word counts."""
    text, all_posts = tokens(batch), get_posts(batch)
    sentence, lemma, count = count_pairs(text.sentence[text.content], text.lemma[text.content])
    sentence, post = sentence.astype(np.intp), text.sentence_text.astype(np.intp)
    normalized_counts = count / np.sqrt(np.bincount(sentence, count**2))[sentence]
    word = all_posts.example[post[sentence]] * len(text.vocabulary) + lemma
    by_word = np.argsort(word, kind="stable")
    sorted_index = np.empty_like(by_word)
    sorted_index[by_word] = np.arange(len(word))
    max_cosines = np.zeros(len(get_pairs(batch)[0]))
    # A pair's index is its earlier post's offset plus its later post.
    offset = all_posts.pair_index(np.arange(len(all_posts)), np.zeros(len(all_posts), np.intp))
    scratch = np.zeros(len(post)), np.zeros(len(post), np.intp)
    _accumulate_max_cosines(
        sentence[by_word],
        word[by_word],
        normalized_counts[by_word],
        sorted_index,
        post,
        offset,
        max_cosines,
        *scratch,
    )
    return max_cosines


@kernel
def _accumulate_max_cosines(
    sentence: Indices,
    word: Indices,
    normalized_counts: NDArray[np.float64],
    sorted_index: Indices,
    post: Indices,
    offset: Indices,
    max_cosines: NDArray[np.float64],
    dot_products: NDArray[np.float64],
    touched_sentences: Indices,
) -> None:
    """Update `max_cosines` from a sparse product that is computed one row at a time.

    Entries are sorted by thread and word; `sorted_index` lists them in sentence order. The full
    product is not stored, because its size is quadratic in a thread's sentence count.
    """
    count = 0
    for n in range(len(sorted_index)):
        entry = sorted_index[n]
        current, other = sentence[entry], entry + 1
        while other < len(word) and word[other] == word[entry]:
            if post[sentence[other]] != post[current]:
                if dot_products[sentence[other]] == 0:
                    touched_sentences[count] = sentence[other]
                    count += 1
                dot_products[sentence[other]] += normalized_counts[entry] * normalized_counts[other]
            other += 1
        if n + 1 == len(sorted_index) or sentence[sorted_index[n + 1]] != current:
            for m in range(count):
                pair = offset[post[current]] + post[touched_sentences[m]]
                max_cosines[pair] = max(max_cosines[pair], dot_products[touched_sentences[m]])
                dot_products[touched_sentences[m]] = 0
            count = 0
