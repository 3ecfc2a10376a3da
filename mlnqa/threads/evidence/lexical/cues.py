"""Topic-independent cue phrases for dialogue acts."""

from functools import cache, reduce

import numpy as np
from numpy.typing import NDArray

from mlnqa.predicates.batch import Batch
from mlnqa.threads.batch import get_posts, tokens
from mlnqa.threads.evidence.lexical.hashing import (
    Hashes,
    combine_hashes,
    get_vocabulary_hashes,
    hash_strings,
    mark_run_starts,
    search_sorted_keys,
)
from mlnqa.threads.text import english
from mlnqa.utils.arrays import FloatArray

# Up to three words; Japanese in dictionary forms. ^ is the start of a post, and ~ of a sentence.
CUES = {
    "negation": "not, no, never, avoid, nothing, without, stop, wrong, ない, 無い, ず, ぬ, やめる,"
    "止める, だめ, ダメ, 駄目, 不要, 無理, 禁物, 避ける, 危険, 逆",
    "yes": "^ yes, ^ yeah, ^ yep, ^ yup, ^ sure, ^ of course, ^ definitely, ^ absolutely, you can,"
    "u can, is possible, no problem, ^ はい, ^ あり, ^ アリ, ^ 大丈夫, ^ 全然",
    "no": "^ no, ^ nope, ^ nah, ^ not, ^ never, ^ do not, you ca not, you not, u not, no need,"
    "not need, not possible, not allowed, not necessary, not required, illegal, no way,"
    "not think, ^ いいえ, ^ いや, ^ なし, ^ ナシ, ^ やめる",
    "dissent": "wrong, not true, disagree, myth, nonsense, rubbish, incorrect, actually, contrary,"
    "ignore, 逆 に, 間違い, 迷信, 反対, 違う ます, 意見 が 多い, 少数 派, 鵜呑み",
    "assent": "agree, i second, is right, 's right, thats right, + 1, said, mentioned, pointed out,"
    "same here, ditto, me too, 同じく, 同感, おっしゃる, の 方 の, 皆 さん, みな さん",
    "sequel": "if you do, if you go, if you use, if you get, if you take, if you buy, if you try,"
    "if you decide, to add, in addition, adding to, make sure, just be, be careful, when you,"
    "one more, whichever, btw, by the way, ^ and, ^ also, ^ but, ^ if, ^ when, ^ while, 補足,"
    "場合 は, とき は, 際 は",
    "more": "also, another, or you, alternatively, otherwise, as well, second, plus, ~ 2, ~ -, ~ *,"
    "~ ・, あと は, ~ あと, それ と, ~ また, それ から, もう 一 つ, 他 に, ほか に",
    "polar": "~ is, ~ are, ~ can i, ~ do i, ~ do you, ~ does, ~ should, ~ will, ~ would, ~ am,"
    "is it, or not, どっち, どちら, べし, 本当, 普通, 大丈夫",
    "open": "where, recommend, suggest, suggestion, best, idea, tip, good, おすすめ, オススメ,"
    "お すすめ, 教える, コツ",
    "fact": "why, how much, how long, how many, what does, difference, なぜ, 原因, どう する て,"
    "いくら, どの くらい",
    "thanks": "thank, thanx, thx, tnx, cheers, appreciate, ありがとう, 感謝, 助かる",
    "laughter": "lol, haha, hahaha, hehe, hehehe, lmao, rofl, : ), ; ), : p, : d, 笑, w, ww, www",
    "advice": "try, should, recommend, suggest, go to, check, call, contact, you need, you can,"
    "u can, better, best, available, near, て みる, くださる, おすすめ, いい です, ます う",
    "asking": "anyone, anybody, any one, please, pls, plz, let me know, same question, pm, what,"
    "how, why, 便乗, 教える, です か, ます か",
    "you": "you, your, u, ur, あなた, 質問 者, 主 さん",
    "me": "i, my, me, we, our, 私, うち, 自分, 俺, 僕",
    "they": "he, she, his, her, him, guys",
    "?": "?",
    "!": "!",
    "link": "URL",
}
CUE_BITS = {name: 1 << bit for bit, name in enumerate(CUES)}


@cache
def _build_phrase_table() -> tuple[Hashes, NDArray[np.int64]]:
    bits: dict[int, int] = {}
    for name, phrases in CUES.items():
        for phrase in phrases.split(","):
            words = [english.build_lexeme(w).word if w.isascii() else w for w in phrase.split()]
            key = int(reduce(combine_hashes, hash_strings(words)[:, None])[0])
            bits[key] = bits.get(key, 0) | CUE_BITS[name]
    keys = sorted(bits)
    return np.array(keys, np.uint32), np.array([*map(bits.get, keys), 0])


def get_cue_bits(batch: Batch) -> NDArray[np.int64]:
    """Return, per token, the bit mask of the cues that end at that token."""
    return batch.shared(_compute_cue_bits)


def _compute_cue_bits(batch: Batch) -> NDArray[np.int64]:
    table = tokens(batch)
    known, bits = _build_phrase_table()
    word = get_vocabulary_hashes(batch)[table.word]
    is_sentence_start = mark_run_starts(table.sentence)
    matches = bits[search_sorted_keys(known, get_vocabulary_hashes(batch))][table.word]
    preceding = np.where(is_sentence_start, hash_strings("~"), np.roll(word, 1))
    matches |= bits[search_sorted_keys(known, combine_hashes(preceding, word))]
    matches |= (
        ~is_sentence_start
        * bits[
            search_sorted_keys(
                known, combine_hashes(combine_hashes(np.roll(preceding, 1), preceding), word)
            )
        ]
    )
    first = np.flatnonzero(mark_run_starts(table.text))
    opening = combine_hashes(hash_strings("^"), word[first])
    matches[first] |= bits[search_sorted_keys(known, opening)]
    second = np.minimum(first + 1, len(word) - 1)
    matches[first] |= (
        ~is_sentence_start[second]
        * bits[search_sorted_keys(known, combine_hashes(opening, word[second]))]
    )
    return matches


def get_cue_counts(batch: Batch) -> dict[str, FloatArray]:
    """Return, per cue name, its occurrence count in each post."""
    return batch.shared(_count_cues)


def _count_cues(batch: Batch) -> dict[str, FloatArray]:
    marked = np.flatnonzero(get_cue_bits(batch))
    bits, post = get_cue_bits(batch)[marked], tokens(batch).text[marked]
    size = len(get_posts(batch))
    return {
        name: np.bincount(post, bits & bit > 0, size).astype(float)
        for name, bit in CUE_BITS.items()
    }
