"""The posts of bots and moderation teams."""

import re

from mlnqa.posts.thread import Post

_BOT_AUTHOR = re.compile(r"(?i:automoderator|discobot|.*(?:\[bot\]|[-_]bot|-modteam))|.*[a-z]Bot")
_BOT_SIGNATURE = "I am a bot, and this action was performed automatically"


def is_bot(post: Post) -> bool:
    """Return whether `post` has the account name or the signature of a bot or a moderation team."""
    return bool(_BOT_AUTHOR.fullmatch(post.author or "")) or _BOT_SIGNATURE in post.text
