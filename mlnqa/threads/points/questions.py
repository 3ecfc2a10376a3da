"""The type of answer that a question asks for."""

import re
from dataclasses import dataclass

from mlnqa.posts.thread import Post
from mlnqa.threads.points.sentences import is_question, split_own_sentences

_AUXILIARY = r"(?:is|are|am|was|were|do|does|did|can|could|should|will|would|has|have|must)"
_POLAR = re.compile(
    rf"(?:^|[,:;\]] ?|- )(?:(?:so|but|and|also) )?{_AUXILIARY}(?:n['’]t)? "
    r"|(?:ます|です|でしょう|べき|もの)か[。？?]*$",
    re.I,
)
_OPEN = re.compile(
    r"(?:^|[,:;\]] ?|- |\b(?:and|so|but|know|me) )(?:what|which|who|where|when|why|how)\b"
    r"|\b(?:any ?(?:one|body)|some ?(?:one|body)|any1|(?:can|could) (?:you|u) (?:please|pls|tell"
    r"|help|give)|(?:do|does) (?:you|u) know|recommend|suggest|(?:is|are) there (?:a way|any|some"
    r"|a good|other)|if there (?:is|are) any|any (?:idea|tip|advice))"
    r"|何|なに|なぜ|どこ|どれ|どの|どう|どんな|どちら|どっち|誰|いつ|いくら|おすすめ|オススメ|方法|コツ",
    re.I,
)
_APPEAL = re.compile(r".{0,30}\b(?:help(?: me)?|my question|advi[cs]e)(?: please)?\W*$", re.I)
_CHOICE = re.compile(r"\b(?:or|vs\.?|versus) (?!not\b|no\b)|どちら|どっち|それとも", re.I)
_NAMING = re.compile(
    r"(?:^|[,:;\].?] ?)(?:who|which|where)\b|\bfavou?rite\b|\brecommend|\bgo-to\b|\bwhere (?:can"
    r"|to|do|i|is)\b|\b(?:what(?:'s|’s| is| are)|any|know|suggest|looking for|need) (?:\w+ ){0,3}"
    r"(?:best|good|\w{3,}est)\b"
    r"(?! (?:way|method|practice|approach|reason|time|idea))|^(?:best|good) (?!way)"
    r"|\bwhat (?:\w+ )?(?:book|game|movie|film|song|show|band|album|app|tool|software|program"
    r"|brand|beer|site|website|country|city|car|character|subreddit)s?\b"
    r"|\b(?:tell me|know|idea) (?:which|where|who)\b|\bwhich (?:\w+ ){1,2}(?:the )?best\b"
    r"|\b(?:any|what|which) (?:\w+ ){0,3}(?:shop|store|place|restaurant|brewer(?:y|ies)|school"
    r"|club|clinic|compan(?:y|ies)|brand|alternative)s?\b|\b(?:shops|stores|places) (?:in|to|for)\b"
    r"|おすすめ|オススメ|お勧め|お薦め|好きな|誰|どこ[がでの]",
    re.I,
)
_QUANTITY = re.compile(
    r"\bhow (?:much|many|long|old|often|far)\b|\b(?:cost|price|salary|fees?)\b"
    r"|いくら|(?:どの|どれ)[くぐ]らい|何[分時日年円回度歳個]",
    re.I,
)
_PERSONAL = re.compile(r"\b(?:your?|yours(?:elf)?)\b|あなた|皆さん|みなさん", re.I)


@dataclass(frozen=True)
class QuestionType:
    is_polar: bool  # it asks for yes or no
    is_choice: bool  # it lists options
    asks_for_names: bool
    asks_for_quantity: bool
    is_personal: bool  # it asks about the repliers themselves, so their answers mostly differ
    main_sentence: str


def classify_question(question: Post) -> QuestionType:
    """Classify by the title if that is a question, and otherwise by the text's questions."""
    sentences = [*split_own_sentences(question.title), *split_own_sentences(question.text)]
    asked = (
        list(filter(is_question, split_own_sentences(question.title)))
        or list(filter(is_question, sentences))
        or sentences[:1]
    )
    # "Can anyone help?" is not the question.
    asked = (
        [sentence for sentence in asked if not _APPEAL.match(sentence)]
        or [s for s in sentences[1:] if is_question(s)]
        or asked
    )
    main = asked[0] if asked else ""
    is_choice = bool(_CHOICE.search(main))
    is_polar = bool(_POLAR.search(main)) and not is_choice and not any(map(_OPEN.search, asked[:2]))
    asks_for_names = not is_polar and any(map(_NAMING.search, [question.title, *asked[:2]]))
    asks_for_quantity = bool(_QUANTITY.search(f"{question.title} {main}"))
    is_personal = bool(_PERSONAL.search(main))
    return QuestionType(is_polar, is_choice, asks_for_names, asks_for_quantity, is_personal, main)
