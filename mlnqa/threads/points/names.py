"""The things that a reply names, as verbatim substrings."""

import re
from collections.abc import Iterator, Mapping

from mlnqa.threads.points.rejections import find_rejected_spans
from mlnqa.threads.points.sentences import (
    LINK,
    NUMBER,
    fold_text,
    is_filler,
    is_question,
    replace_links,
)
from mlnqa.threads.text import english, japanese

type NameKey = tuple[str, ...]

MAX_NAME_WORDS = 6
_KATAKANA = "ァ-ヺー"
_LETTER = rf"[^\W{_KATAKANA}一-鿿々ぁ-ゖ]"
TOKEN = re.compile(
    rf"[{_KATAKANA}]+|[一-鿿々]+|[ぁ-ゖ]+"
    rf"|(?:{NUMBER}(?:-\d+)?|{_LETTER}){_LETTER}*(?:['’][a-z]{{1,2}})?[+#]*"
)
_CAPITALIZED = r"(?:[A-ZÀ-Þ]|[a-z]{1,2}[A-Z])[A-Za-z0-9À-ÿ]*(?:['’.&-][A-Za-z0-9]+)*[+#]*"
_PROPER_NAME = re.compile(
    r"[「『\"“]([^「」『』\"“”.!?。,]{2,40})[.,]?[」』\"”]"
    r"|(?<![A-Za-z0-9/])/?(r/\w+)"
    rf"|(?<![A-Za-z0-9@'’])({_CAPITALIZED}(?: (?:(?:of|the|of the|de|van|von|&) )?(?!I\b)"
    rf"{_CAPITALIZED}| \d{{1,4}}(?:[.,:]\d+)*+\b(?! ?[a-z%]))*)"
    rf"|([{_KATAKANA}]{{3,}}(?:・[{_KATAKANA}]+)*)"
)
_SEPARATOR = re.compile(
    r"\s*(?:[;、]|(?<!\d)[,，]|[,，](?!\d)|\s/\s)\s*(?:(?:and|or)\s+)?"
    r"|\s+(?:or|and)\s+|(?<![ぁ-ゖ])[やとか](?![ぁ-ゖ])"
)
_LEAD_IN = re.compile(
    r"(?:(?:definitely|probably|maybe|obviously|easily|hm+|try|use|in|at|also|either"
    r"|another vote for|\+1(?: for)?"
    r"|i(?:'d| would)? (?:say|use|like|love|recommend|suggest|prefer|vote|go with)"
    r"|(?:it )?(?:has|got|gotta) (?:to )?be|やっぱり|やはり|断然|私は|自分は)(?![a-z])[\s,.:、]*)+",
    re.I,
)
_TAIL = re.compile(
    r"\s+[-–—]\s|(?<!\d):|:(?!\d)|[(（!！。…]|\.\.|\.$"
    r"|\s(?:is|was|for|because|all the way|hands down|ftw|too)\b"
    r"|\s(?:has|had|will|apparently|obviously|probably|definitely|lol|imo|of course)\b"
    r"|\s[^\w\s&/]+$"
    r"|です|でしょう|かな|一択|[がはもを](?![ぁ-ゖ]{0,1}$)"
)
_QUALIFIER = re.compile(r"\s(?:from|in|on|by|at|near|as)\s")
_LOCATIVE = re.compile(r"\b(?:in|from|of|outside) (?:the )?$")
_LANDMARK = re.compile(
    r"\b(?:near|opposite(?: to)?|behind|next to|beside|close to) (?:the )?$", re.I
)
_SUBJECT = re.compile(r"(?<!ing)(?<!ly) (?:in|at|near|has|sells) ")
_NEGATION_BEFORE = re.compile(
    r"(?:\b(?:not|never|no|avoid|except|unlike|than|instead of|away from|hate|dont|skip|forget|but"
    r"(?= \S*$)|used to|switched from)|n['’]t)\b(?:(?!\bbut\b)[^,;.:(]){0,30}$",
    re.I,
)
_NEGATION_AFTER = re.compile(
    r" (?:(?:is|are|was|has) (?:\w+ )?(?:not|no|terrible|awful|bad|worst|overrated|closed|rubbish"
    r"|crap)|sucks|(?:is|does|did|was|wo|ca)n['’]?t|does not)\b"
    r"|[」 ]?(?:より|以外|(?:で?は|じゃ)なく"
    r"|[はも][^、。]{0,10}(?:ない|ません|ダメ|だめ|やめ|避け))"
)
_NON_NAME_WORDS = """
    yes yeah yep yup nope nah ok okay lol lmao haha hahaha thanks thank thx hi hello hey dear please
    pls well oh wow sorry agreed agree true exactly same really actually honestly seriously maybe
    probably definitely absolutely always never apparently surprisingly obviously personally however
    edit update op imo imho btw fyi ps tv etc good great best nice cool love try use go check call
    im ive id ill youll youd wouldnt doesnt isnt
    dont cant thats theres its hes shes youre theyre none nothing anything everything
    people anyone everyone someone one mr mrs ms dr god luck hands course far example qr ql url usd
    image
    monday tuesday wednesday thursday friday saturday sunday おすすめ オススメ"""
_NON_NAMES = english.FUNCTION_WORDS | frozenset(_NON_NAME_WORDS.split())
_CLAUSE_MARKERS = """
    i im id ive you u he hes she it its we they that thats this there
    is are was not no dont if would can have to"""
_CLAUSE_WORDS = frozenset(_CLAUSE_MARKERS.split())


def build_name_key(name: str) -> NameKey:
    """Return the folded words of `name`, without a leading article."""
    words = tuple(map(fold_text, TOKEN.findall(name)))
    return words[1:] if words[1:] and words[0] in ("the", "a", "an") else words


def is_excluded(sentence: str, start: int, end: int) -> bool:
    """Return whether `sentence` rejects the name at `start:end`, or uses it as a landmark."""
    return bool(
        _NEGATION_BEFORE.search(sentence, max(start - 45, 0), start)
        or _LANDMARK.search(sentence, max(start - 20, 0), start)
        or _is_rejected(sentence, start, end)
    )


def _is_rejected(sentence: str, start: int, end: int) -> bool:
    """Like `is_excluded`, but ignore a preceding negation, which may be part of another title."""
    return bool(_NEGATION_AFTER.match(sentence, end)) or any(
        span_start < end and start < span_end
        for span_start, span_end in find_rejected_spans(sentence)
    )


def split_name_list(sentence: str) -> list[str]:
    """Return the items of a `sentence` that is only a name or a list of names, or else `[]`."""
    text = LINK.split(sentence)[0].strip("*_ ")
    if is_filler(text):
        return []
    lead_in = _LEAD_IN.match(text)
    text = text[lead_in.end() :] if lead_in else text
    tail = _TAIL.search(text)
    if tail and (tail.start() == 0 or _NEGATION_AFTER.match(text, tail.start())):
        return []
    names = []
    for item in _SEPARATOR.split(text[: tail.start()] if tail else text):
        head = _QUALIFIER.split(item)[0].strip()  # "Creed" of "Creed from The Office"
        name = (head if head.istitle() or " " not in head else item).strip('*_"“”「」『』.?？ ')
        key = build_name_key(name)
        is_title = name.istitle() and len(key) > 1
        if len(key) > (MAX_NAME_WORDS if name[:1].isupper() else 4) or (
            not is_title and not _CLAUSE_WORDS.isdisjoint(map(fold_text, item.split()))
        ):
            return []
        if japanese.has_script(name) and (len(name) > 14 or re.search("[ぁ-ゖ]{2}$", name[1:])):
            return []
        start = sentence.find(name)
        if not (_NON_NAMES.issuperset(key) or _is_rejected(sentence, start, start + len(name))):
            names.append(name)
    return names


def iter_proper_names(sentence: str, allow_locations: bool) -> Iterator[str]:
    """Yield the capitalized, quoted and katakana names that `sentence` does not reject."""
    if is_question(sentence) or (sentence.isupper() and len(sentence) > 20):
        return
    sentence, previous_end = replace_links(sentence, "\n"), None
    for match in _PROPER_NAME.finditer(sentence):
        start, end = match.span(match.lastindex or 0)
        is_qualifier = previous_end and _QUALIFIER.fullmatch(sentence[previous_end : match.start()])
        words = sentence[start:end].split(" ")
        while words and fold_text(words[0]) in _NON_NAMES and words[0] != "The":
            start += len(words.pop(0)) + 1
        name = " ".join(words)
        # The first word of an English sentence is capitalized whether or not it is a name.
        is_initial = match.lastindex == 3 and name.istitle() and len(words) == 1
        is_initial &= not sentence[:start].strip("*_(\"' ") or sentence[:start].endswith(
            ("..", ": ")
        )
        is_initial &= not _SUBJECT.match(sentence, end)
        if _NON_NAMES.issuperset(build_name_key(name)) or len(words) > MAX_NAME_WORDS:
            continue
        previous_end = match.end()
        if not allow_locations and _LOCATIVE.search(sentence, max(start - 10, 0), start):
            continue
        if name.endswith(("'s", "’s")) and len(words) == 1 and sentence[end : end + 1] == " ":
            continue  # a possessive
        if not (is_qualifier or is_initial or is_excluded(sentence, start, end)):
            yield name


def iter_known_names(sentence: str, known: Mapping[str, list[NameKey]]) -> Iterator[str]:
    """Yield occurrences in any letter case. `known` lists keys by first word, longest first."""
    if not known or is_question(sentence):
        return
    sentence = replace_links(sentence, "\n")
    if known.keys().isdisjoint(map(fold_text, TOKEN.findall(sentence))):
        return
    tokens = list(TOKEN.finditer(sentence))
    words, index = tuple(fold_text(token[0]) for token in tokens), 0
    while index < len(words):
        keys = (
            key for key in known.get(words[index], ()) if words[index : index + len(key)] == key
        )
        length = len(next(keys, ()))
        if length:
            start, end = tokens[index].start(), tokens[index + length - 1].end()
            # An adjacent capitalized word or number makes it part of another name.
            is_partial = re.match(r" (?:[A-Z][a-z]|\d\b)", sentence[end : end + 3]) or (
                index
                and words[index - 1] not in _NON_NAMES
                and re.fullmatch(r"[A-Z]\w+ [A-Z]", sentence[tokens[index - 1].start() : start + 1])
            )
            if not (is_partial or is_excluded(sentence, start, end) or "\n" in sentence[start:end]):
                yield sentence[start:end]
        index += length or 1
