"""Word polarity, negation scope, and the polarity of a question's claim."""

from functools import cache, cached_property

import numpy as np

from mlnqa.predicates.batch import Batch
from mlnqa.threads.evidence.lexical.hashing import (
    compute_run_positions,
    index_rows,
    mark_run_starts,
)
from mlnqa.threads.evidence.lexical.post_attributes import get_post_attributes
from mlnqa.threads.text import PartOfSpeech, english
from mlnqa.utils.arrays import BoolArray, FloatArray, concatenate_ranges

# Japanese words are in dictionary form. An opposing word acts against its object.
WORD_CLASSES = {
    "negating": "not no never nor neither nothing none nobody without hardly ない 無い ず ぬ",
    "opposing": """ban prohibit prohibition abolish abolition abandon end stop close eliminate
        outlaw forbid forbidden illegal criminalize criminalise disband scrap repeal remove restrict
        limit curb cut reduce decrease lower prevent deter discourage fight combat oppose against
        reject refuse deny avoid withdraw leave cancel suspend censor block boycott punish rid less
        drop dissolve dismantle ignore fewer lack lose minimize offence
        禁止 廃止 やめる 止める 避ける 反対 控える 防ぐ 減らす""",
    "supporting": """allow permit legal legalize legalise legalization adopt introduce subsidize
        subsidise support encourage promote keep continue remain retain maintain preserve accept
        fund implement require mandatory compulsory provide increase more ensure 賛成 続ける""",
    "negative": """bad worse worst harm harmful hurt damage danger dangerous risk risky threat
        threaten unsafe unfair unjust unjustified unethical immoral wrong evil cruel inhumane abuse
        exploit violate violation infringe undermine destroy ruin fail failure flawed ineffective
        inefficient useless pointless unnecessary waste wasteful expensive costly cost burden
        problem difficult impossible impractical unrealistic unreliable negative detrimental poor
        poverty suffer pain kill death die murder crime criminal violence violent war conflict
        terrorism corrupt corruption discriminate discrimination racism racist sexist bias biased
        inequality oppress oppression addict addiction disease unhealthy stress pressure fear hate
        distract pollute pollution unemployment debt weaken weak loss suppress force forced
        outdated obsolete undemocratic unconstitutional illegitimate unnatural offensive
        disrespect disrespectful irresponsible inappropriate counterproductive worsen disadvantage
        vulnerable victim torture chaos instability unstable divide isolate mislead false lie fraud
        cheat steal bully toxic injury crisis disaster hinder stifle deprive erode disrupt
        unworkable unaccountable inadequate insufficient stupid terrible horrible awful myth too
        悪い 危険 危ない 駄目 だめ ダメ 無理 無駄 不要 不可 違法 違反 問題 損 失礼 迷惑 難しい
        間違い 非常識 リスク 後悔 厳しい おかしい""",
    "positive": """good better best great benefit beneficial help helpful useful valuable value
        important essential vital necessary need effective efficient success successful safe safety
        secure security protect protection fair justice justified ethical moral right freedom free
        liberty choice choose equal equality healthy health improve enhance boost strengthen strong
        positive advantage opportunity progress advance innovation growth grow prosperity peace
        stability stable save cure enable empower educate learn knowledge happy enjoy fun love
        respect dignity legitimate democratic accountable cheap affordable easy convenient reliable
        clean sustainable solve solution worth deserve natural acceptable fine okay ok possible
        perfectly develop create incentive unity harmless viable feasible
        良い いい よい 大丈夫 安全 安心 可能 出来る できる 便利 十分 正しい 得 平気 普通 有効""",
}
_AUXILIARIES = "is are was were be been has have does do should must will would can to"
NEGATION_SCOPE = 4  # following tokens in English, preceding tokens in Japanese


@cache
def _list_class_words(name: str) -> list[str]:
    return [english.build_lexeme(w).word if w.isascii() else w for w in WORD_CLASSES[name].split()]


class Polarity:
    """Per-token polarity attributes of a batch."""

    def __init__(self, batch: Batch) -> None:
        self.attributes = attributes = get_post_attributes(batch)
        self.tokens, self.grid = table, grid = attributes.tokens, attributes.grid
        self.has_class = {
            name: table.build_vocabulary_mask(_list_class_words(name))[table.word]
            for name in WORD_CLASSES
        }
        self.token_position = compute_run_positions(table.sentence)
        self.is_question = ~grid.reply[table.text]
        self.thread_word = index_rows(grid.posts.example[table.text], table.word)[1]
        self.in_question = self.match_words(self.is_question)
        is_boundary = table.part == PartOfSpeech.PUNCTUATION
        is_boundary |= self.mark_words("but because and so as since")
        self.clause = np.cumsum(is_boundary | mark_run_starts(table.sentence))
        self.negation_sign = self.compute_scope_signs(self.has_class["negating"])
        # The claim is the question's first sentence, which is its title if it has one.
        self.in_claim = self.is_question & (attributes.sentence_position == 0)

    def mark_words(self, words: str) -> BoolArray:
        """Return the mask of tokens that are among the space-separated function `words`."""
        return self.tokens.build_vocabulary_mask(words.split())[self.tokens.word]

    def mark_following(self, source: BoolArray, distance: int) -> BoolArray:
        """Return the mask of tokens at most `distance` after a `source` token of their sentence."""
        tokens, sentence = np.flatnonzero(source), self.tokens.sentence
        ends = np.searchsorted(sentence, sentence[tokens], "right")
        mask = np.zeros(len(source), bool)
        mask[concatenate_ranges(tokens + 1, np.minimum(ends - tokens - 1, distance))] = True
        return mask

    def match_words(self, source: BoolArray) -> BoolArray:
        """Return, per token, whether a token of the mask `source` in its thread has its word."""
        is_matched = np.zeros(len(source), bool)
        is_matched[self.thread_word[source]] = True
        return is_matched[self.thread_word]

    def compute_scope_signs(self, is_shifter: BoolArray) -> FloatArray:
        """Return, per token, -1 in the scope of an odd number of `is_shifter` tokens, else 1."""
        shifters, signs = np.flatnonzero(is_shifter), np.ones(len(is_shifter))
        step = np.where(self.attributes.japanese[self.tokens.text[shifters]], -1, 1)
        clause = np.append(self.clause, -1)  # the last entry is for indices out of range
        for distance in range(1, NEGATION_SCOPE + 1):
            targets = np.clip(shifters + step * distance, -1, len(signs))
            signs[targets[clause[targets] == clause[shifters]]] *= -1
        return signs

    def _compute_claim_sign(self, is_reversing: BoolArray) -> FloatArray:
        counts = self.attributes.sum_by_post(is_reversing & self.in_claim)
        return np.where(counts > 0, -1.0, 1.0)[self.grid.question]

    @cached_property
    def claim_negation(self) -> FloatArray:
        """Per post, -1 if its question's claim is negated, else 1."""
        return self._compute_claim_sign(self.has_class["negating"])

    @cached_property
    def claim_polarity(self) -> FloatArray:
        """Per post, -1 if its question's claim is against its subject ("ban X"), else 1."""
        table, has_class = self.tokens, self.has_class
        is_against = has_class["opposing"] | has_class["negative"]
        # The first polar word that starts the claim or its predicate decides.
        is_predicate = self.mark_following(self.mark_words(_AUXILIARIES), 3)
        is_predicate |= mark_run_starts(table.text) & (
            has_class["opposing"] | has_class["supporting"]
        )
        is_predicate |= self.attributes.japanese[table.text]
        is_polar = is_against | has_class["supporting"] | has_class["positive"]
        candidates = np.flatnonzero(is_polar & is_predicate & self.in_claim)
        is_head = np.zeros(len(is_polar), bool)
        is_head[candidates[mark_run_starts(table.text[candidates])]] = True
        return self.claim_negation * self._compute_claim_sign(is_head & is_against)

    @cached_property
    def sentiment_sign(self) -> FloatArray:
        """Per token, -1 if its sentiment counts in reverse for the question's subject, else 1."""
        is_shifter = self.has_class["negating"] | self.has_class["opposing"] & ~self.in_question
        is_trigger = self._mark_frame_triggers()
        # After "banning X" or "without X", sentiment is about the absence of the subject X.
        is_subject = self.in_question & self.tokens.content
        is_frame_start = is_subject & (is_trigger | self.mark_following(is_trigger, 3))
        return np.where(
            self.mark_following(is_frame_start, 30),
            -self.compute_scope_signs(is_shifter & ~is_trigger),
            self.compute_scope_signs(is_shifter),
        )

    def _mark_frame_triggers(self) -> BoolArray:
        """Return the mask of "without", and of nominal or conditional opposing words."""
        table, is_opposing = self.tokens, self.has_class["opposing"]
        is_nominal = np.array(
            [name.endswith(("ing", "ion")) for name in table.vocabulary.names], bool
        )
        is_nominal = is_nominal[table.surface] | self.mark_following(self.mark_words("a the"), 1)
        is_nominal |= self.mark_following(self.mark_words("if"), 5)
        return is_opposing & is_nominal | self.mark_words("without")


def get_polarity(batch: Batch) -> Polarity:
    return batch.shared(Polarity)
