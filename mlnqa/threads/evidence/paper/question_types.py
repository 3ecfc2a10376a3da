"""Question type and focus classification.

The types and the two stages follow Tamura, Takamura and Okumura (2005): extract the core
sentence, then classify it. Cue phrases replace their trained classifiers.
"""

import re
from typing import NamedTuple

import numpy as np

from mlnqa.predicates.batch import Batch
from mlnqa.threads.batch import get_posts, tokens
from mlnqa.threads.text import Entity, PartOfSpeech, Tokens
from mlnqa.utils.arrays import BoolArray, IntArray

# In priority order: the first type whose pattern matches is selected.
_CUES = {
    "Reason": r"なぜ|何故|どうして(?![もいた])|なんで(?!す|しょ|も)|理由|原因|\bwhy\b|\bhow come\b"
    r"|\bwhat(?:'s| is| could be)? (?:caus|going on|wrong)",
    "Definition": r"とは(?:何|なん|どう|\?)|って(?:何|なん)です|意味"
    r"|\bwhat (?:does|do) .{1,60} mean\b|\bwhat(?:'s| is) an? \w+\?|\bmeaning of\b",
    "Time": r"いつ(?![もか])|何時|何日|何年|何分|何曜|\bhow (?:long|often|soon)\b|\bwhat time\b"
    r"|(?:^|, )when (?:is|are|do|does|did|will|should|can|was)\b",
    "Number": r"いくら|いくつ|ど[のれ][くぐ]らい|何[個回人円歳度本枚%]|相場"
    r"|\bhow (?:much|many|old|far|big)\b",
    "Organization": r"(?:どの|どこの)(?:会社|メーカー|大学|銀行|店)"
    r"|\b(?:which|what) (?:compan|bank|school|universit|airline|shop|store|agenc)",
    "Person": r"(?:誰|だれ|どなた)(?![かも])|\bwho(?:m|se)?\b(?=.*\?)(?<!one who)",
    "Place": r"どこ(?![かも])|何処|\bwhere\b(?=.*\?)",
    "Way": r"どう(?:やって|すれ|したら|して[いた])|どのように|方法|やり方|作り方|仕方|コツ"
    r"|レシピ|対処|\bway to\b"
    r"|\bhow (?:do|does|can|to|should|would|could)\b|\bwhat (?:should|can|do) i do\b",
    "Product": r"おすすめ|オススメ|お[勧薦]め|どれ[がを]|何を[買使]"
    r"|\brecommend|\bwhich\b(?=.*\?)|\bbest\b",
    "Opinion": r"思い?ます|どう思|意見|べき|どちら|どっち|アドバイス|皆さん|みなさん"
    r"|\b(?:you think|opinions?|thoughts|advice|should i)\b",
    "Description": r"どんな|どういう|どのような|違い|何|なに|\b(?:what|how)\b",
    "YesNo": r"か[\W]*$|\?",
}
_TYPES = [(name, re.compile(cues)) for name, cues in _CUES.items()]
_INTERROGATIVE_PATTERN = re.compile(
    r"\?|か[\W]*$|教えて|知りたい|\b(?:please|wondering|looking for)\b"
)
# The focus follows one of these words; without one, it is the last noun of a Japanese sentence.
_FOCUS_CUES = {"what", "which", "any", "best", "many", "much", "どんな", "どの", "おすすめ"}

EXPECTED_ENTITIES = {
    "Person": (Entity.PERSON, Entity.NAME),
    "Place": (Entity.PLACE, Entity.NAME),
    "Organization": (Entity.NAME,),
    "Product": (Entity.NAME,),
    "Time": (Entity.TIME, Entity.NUMBER),
    "Number": (Entity.NUMBER,),
}


class QuestionAnalysis(NamedTuple):
    """The question type and focus of each thread."""

    types: list[str]
    focus: IntArray  # the lemma code of the focus noun, or -1


def get_question_analysis(batch: Batch) -> QuestionAnalysis:
    return batch.shared(_analyze_questions)


def _analyze_questions(batch: Batch) -> QuestionAnalysis:
    text, starts = tokens(batch), get_posts(batch).starts
    firsts = np.searchsorted(text.sentence_text, starts).tolist()
    ends = np.searchsorted(text.sentence_text, starts + 1).tolist()
    bounds = np.searchsorted(text.sentence, np.arange(len(text.sentences) + 1))
    is_focus_cue = text.build_vocabulary_mask(_FOCUS_CUES)[text.word]
    types, focus = [], np.full(len(starts), -1)
    for thread, (first, end) in enumerate(zip(firsts, ends, strict=True)):
        kind, core = _classify_question(
            [sentence.lower() for sentence in text.sentences[first:end]]
        )
        types.append(kind)
        if end > first:
            focus[thread] = _find_focus(
                text, is_focus_cue, slice(*bounds[first + core : first + core + 2])
            )
    return QuestionAnalysis(types, focus)


def _classify_question(sentences: list[str]) -> tuple[str, int]:
    """Return the question type and the index of the core sentence in `sentences`."""
    asked = [
        index for index, sentence in enumerate(sentences) if _INTERROGATIVE_PATTERN.search(sentence)
    ]
    for name, cue in _TYPES:
        for index in asked or range(len(sentences)):
            if cue.search(sentences[index]):
                return name, index
    return "Other", asked[0] if asked else 0


def _find_focus(text: Tokens, is_focus_cue: BoolArray, sentence: slice) -> int:
    cue = is_focus_cue[sentence]
    nouns = (text.part[sentence] == PartOfSpeech.NOUN) & ~cue
    lemmas = text.lemma[sentence]
    after_cue = lemmas[nouns & (cue.cumsum() > 0)]
    if len(after_cue):
        return after_cue[0]
    return lemmas[nouns][-1] if nouns.any() else -1
