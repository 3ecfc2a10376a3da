"""The parts of a reply that advise against something, as in "avoid X" or "don't use X"."""

import re
from collections.abc import Iterator
from functools import lru_cache

from mlnqa.threads.points.sentences import LIST_MARKER, extract_terms

type TextSpan = tuple[int, int]

_DO_NOT = r"(?:do(?:n['’]?t| not)|never)"
# An English cue precedes its scope. Most need lower case, which a title such as "Never Look" lacks.
_CUE_BEFORE = re.compile(
    r"\b(?:avoid(?:ing)?|beware|(?:stay|keep|steer) (?:away|clear)|anything but"
    r"|(?-i:[Ss]top [a-z]+ing|skip|forget|Skip(?= [a-z])|Forget(?= [a-z]))"
    rf"|(?:{_DO_NOT}|(?:w|sh)ould(?:n['’]?t| not)) (?:ever |even |really )?"
    r"(?:use|buy|recommend|suggest|touch|trust|bother|waste)"
    rf"|(?:(?<![\w’'] )|(?<=please )|(?<=but )|(?<=and )){_DO_NOT}(?= (?-i:[a-z]))"
    r"(?! (?:forget|skip|miss|avoid|stop|worry|hesitate|know|think|be afraid|mind|had|heard)\b))\b",
    re.I,
)
_NEGATED = re.compile(r"(?:n['’]?t|\bnot|\bnever) $", re.I)
_VERBS = r"(?:use|try|get|go|buy|take|pick|choose|stick|just)"
_CLAUSE_END = re.compile(
    rf"[;!?(]|\.(?!\w)|\s[-–—]\s|\s(?:but|instead|because|since|so|unless|and {_VERBS})\b|$", re.I
)
_CLAUSE_WORD = re.compile(rf"\b(?:{_VERBS}|i|you|it|they|we|is|are|was|has|will|works)\b", re.I)
_LIST_ITEMS = re.compile(r" ?(?:(?:\S+ ){0,3}(?:and|or) )?\S+(?: \S+){0,2}")  # between two commas
# These cues follow their scope.
_CUE_AFTER = re.compile(
    r" (?:(?:should|must|to) be|(?:is|are) best) avoided| (?:is|are) (?:one|something) to avoid"
    r"|(?:[:,]| [-–—]) (?:avoid|never again|stay away)(?: it| them)?(?: at all costs)?\W*$"
    r"|(?<!忘れ)(?<!心配し)ないで(?=ください|下さい|[ねよ]?[。！!]|$)|ない(?:方|ほう)が"
    r"|(?<!なく)[てで]は(?:いけ|なりません)|避け[てまるた]|やめ(?:[まと]|た(?:方|ほう)|て[おく下。])"
    r"|は止め(?:[まと]|た(?:方|ほう))|(?:おすすめ|オススメ|お勧め|お薦め|推奨)は?(?:し|でき)(?:ません|ない)"
    r"|非推奨|厳禁|禁物|(?<!なくて)は(?-i:NG|ダメ|だめ|駄目)|(?<!思)[うくすむる]な(?=[。！!]|$)",
    re.I,
)
_CLAUSE_START = re.compile(
    r";|\bbut |(?![はもやとを])[ぁ-ゖ]、|[でま]すが|けど|(?:おすすめ|オススメ)で(?!き)", re.I
)
_OWN_SUBJECT = re.compile(r"[はをa-z]")
_HEADING = re.compile(
    rf"(?:\b(?:avoid|stay away from|{_DO_NOT} (?:use|buy|recommend)|not recommended)"
    r"(?: (?:these|those|the following)(?: \w+)?)?(?: at all costs)?"
    r"|(?:避けるべき|(?:おすすめ|オススメ|お勧め)しない|非推奨)\w{0,10})[*_]*[:：][*_\s]*$",
    re.I,
)
_MAX_SCOPE_LENGTH = 200  # characters


@lru_cache(maxsize=8192)
def find_rejected_spans(sentence: str) -> tuple[TextSpan, ...]:
    """Return the span of each rejection in `sentence`: its cue, and what it advises against."""
    return (*_iter_spans_after_cues(sentence), *_iter_spans_before_cues(sentence))


def _iter_spans_after_cues(sentence: str) -> Iterator[TextSpan]:
    for cue in _CUE_BEFORE.finditer(sentence):
        if _NEGATED.search(sentence, max(cue.start() - 7, 0), cue.start()):  # "don't skip X"
            continue
        clause = _CLAUSE_END.split(sentence[cue.end() : cue.end() + _MAX_SCOPE_LENGTH], 1)[0]
        first, *items = clause.split(",")
        end = cue.end() + len(first)
        is_purpose = sentence.endswith("To ", 0, cue.start())  # "To avoid X, Y" recommends Y
        for item in () if is_purpose else items:
            if _CLAUSE_WORD.search(item) or not _LIST_ITEMS.fullmatch(item):
                break
            end += 1 + len(item)
        yield cue.start(), end


def _iter_spans_before_cues(sentence: str) -> Iterator[TextSpan]:
    for cue in _CUE_AFTER.finditer(sentence):
        start = max(cue.start() - _MAX_SCOPE_LENGTH, 0)
        for boundary in _CLAUSE_START.finditer(sentence, start, cue.start()):
            # A clause without its own subject or object is about that of the previous one.
            if _OWN_SUBJECT.search(sentence, boundary.end(), cue.start() + 1):
                start = boundary.end()
        yield start, cue.end()


@lru_cache(maxsize=32_768)
def _find_rejected_terms(sentence: str) -> frozenset[str]:
    spans = find_rejected_spans(sentence)
    return frozenset(term for start, end in spans for term in extract_terms(sentence[start:end])[0])


def is_opposed(first: str, second: str, shared_terms: set[str]) -> bool:
    """Return whether one sentence rejects most of `shared_terms`, and the other does not."""
    for sentence, other in ((first, second), (second, first)):
        if rejected := _find_rejected_terms(sentence) & shared_terms:
            other_rejected = _find_rejected_terms(other)
            # Without a cue, the scope of a negation is unknown, as in "X is not safe".
            may_agree = extract_terms(other)[1] and not other_rejected
            if not may_agree and 2 * len(rejected - other_rejected) > len(shared_terms):
                return True
    return False


def strip_rejected_lists(text: str) -> str:
    """Return `text` without the list items under a heading such as "Games to avoid:"."""
    lines, is_rejected = [], False
    for line in text.split("\n"):
        if line.strip() and not LIST_MARKER.match(line):
            is_rejected = bool(_HEADING.search(line[-_MAX_SCOPE_LENGTH:]))
        elif is_rejected:
            continue
        lines.append(line)
    return "\n".join(lines)
