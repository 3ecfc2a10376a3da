"""Replies that consist only of stock phrases, such as "bump" or "No idea, sorry"."""

import re

import numpy as np

from mlnqa.predicates.batch import Atoms, Batch
from mlnqa.predicates.decorator import predicate
from mlnqa.threads.batch import get_posts, get_texts
from mlnqa.threads.text import normalize_text

FEATURE_VERSION = 1

_MAX_LENGTH = 80  # characters
_CLAUSE = re.compile(r"\+?\w(?:[\w' ]*\w)?")
_STOCK_PHRASE = (
    r"\+10*|bump(?:ing|ed)?(?: this)?|following|subscrib(?:ed|ing)|(?:so much )?this"
    r"|(?:i(?:'d| would)?(?: also)? )?(?:like|love|want|need) to know(?: this| that)?(?: too)?"
    r"|(?:i'm |i am )?(?:also (?:interested|curious)|(?:interested|curious) (?:too|as well))"
    r"|(?:i (?:have|had) )?(?:the )?same (?:question|problem|issue)(?: here| too)?"
    r"|(?:that's a |what a |very )?(?:good|great|interesting) question|(?:good|best of) luck"
    r"|(?:i have )?no (?:idea|clue)|(?:i )?(?:don'?t|do not) know|dunno|idk|sorry"
    r"|(?:many )?(?:thanks?|thanx|thx|thank (?:you|u))(?: a lot| so much| very much)?"
    r"(?: all| everyone| guys)?|lol|lmao|(?:ha){2,}h?|(?:he){2,}|w{2,}|笑"
    r"|あげ|保守|(?:私|僕|自分)も(?:知りたい|気になります)(?:です)?|同じ(?:質問|疑問)です"
    r"|(?:よく)?(?:わか|分か?)りません|知りません|すみません|ごめんなさい|(?:いい|良い)質問ですね"
    r"|(?:どうも)?ありがとう(?:ございます|ございました)?|(?:頑張|がんば)って(?:ください|下さい)"
    r"|me too|same here|同じく|(?:私|僕|自分)も(?:同じ)?です"
)
_STOCK_CLAUSE = re.compile(rf"(?:(?:{_STOCK_PHRASE})(?: +|$))+")
# A stock phrase can answer a question about a wording, or about who else has an experience.
_EXEMPT_QUESTION = re.compile(
    r"\b(?:say|mean\w*|stands? for|called|(?:key)?words?|phrase|translat\w+|slang|abbreviat\w+"
    r"|any(?:one|body) else|only one|just me)\b"
    r"|意味|言葉|訳|(?:何|なん)(?:と|て)[言い]|(?:私|僕|自分)だけ"
)


@predicate(batch=True, types=("post",))
def fillerreply(batch: Batch) -> Atoms:
    """Every clause of the reply is a stock phrase that answers nothing."""
    posts, texts = get_posts(batch), get_texts(batch)

    def is_filler(index: int) -> bool:
        clauses = _CLAUSE.findall(normalize_text(texts[index]).casefold())
        if not clauses or not all(map(_STOCK_CLAUSE.fullmatch, clauses)):
            return False
        question = texts[index - posts.position[index]].casefold()
        return not (_EXEMPT_QUESTION.search(question) or posts.objects[index].code)

    is_candidate = (posts.position > 0) & (np.array(list(map(len, texts))) <= _MAX_LENGTH)
    return Atoms(np.array(list(filter(is_filler, np.flatnonzero(is_candidate).tolist())), np.intp))
