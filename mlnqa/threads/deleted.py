"""The placeholders that sites show instead of a deleted post."""

import re
import unicodedata

from mlnqa.posts.thread import Post

_MAX_LENGTH = 200  # characters of a placeholder
_POST = r"(?:comment|post|message|reply|answer|content)"
_DELETED = r"(?:deleted|removed|withdrawn|redacted)"
_ACTOR = (
    r"(?:(?:the|an?|its) )?(?:original )?(?:(?:blog|forum|site|post) )?"
    r"(?:user|author|poster|op|owner|mod(?:erator)?s?|admin(?:istrator)?s?|staff|reddit|community)"
)
_OPEN, _CLOSE = r"[\[(<{【]", r"[\])>}】]"
_PATTERNS = [
    # Text in brackets that starts with the verb may give any reason, but is not a link.
    rf"{_OPEN} ?(?:{_POST} )?{_DELETED}(?: (?:by|for|due to) [^\])>}}】]*)? ?{_CLOSE}",
    rf"{_OPEN} ?(?:unavailable|hidden|flagged|dead|削除) ?{_CLOSE}",
    rf"{_OPEN}? ?(?:(?:this )?{_POST} (?:(?:was|is|has been) )?)?{_DELETED}"
    rf"(?: by {_ACTOR})? ?\.?{_CLOSE}?",
    r"this post was flagged by the community and is temporarily hidden",
    rf"{_OPEN}?(?:(?:この)?(?:投稿|コメント|回答|返信|メッセージ|レス|書き込み)は、?)?"
    r"(?:(?:投稿者|作成者|ユーザー|管理者|管理人|運営)(?:によって|により|が))?"
    rf"削除(?:されました|されています|しました|済み?)。?{_CLOSE}?",
    r"あぼーん",
]
# NFKD equates the same strings as NFKC, and is several times as fast on Japanese text.
_PLACEHOLDER = re.compile(unicodedata.normalize("NFKD", "|".join(_PATTERNS)))


def is_deleted(post: Post) -> bool:
    """Return whether the whole of `post` is a placeholder such as `[deleted]`."""
    if post.code or len(post.text) > _MAX_LENGTH:
        return False
    words = unicodedata.normalize("NFKD", post.text).casefold().replace("\\", "").split()
    return bool(_PLACEHOLDER.fullmatch(" ".join(words).strip("*_ .。")))
