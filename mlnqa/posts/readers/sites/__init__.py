"""The exports of particular sites.

Each site's module has `matches_record`, `collect_posts`, its `NAME` for messages, and
`REPLY_LISTS`: the keys of the nested lists that it reads.
"""

from types import ModuleType
from typing import Any

from mlnqa.posts.fields import POST_LIST_NAMES
from mlnqa.posts.readers.sites import convokit, github, hackernews, reddit, stackexchange

_SITES = (convokit, reddit, hackernews, stackexchange, github)


def find_site(value: Any) -> ModuleType | None:
    """Return the module that reads the JSON `value`, or None if it has no site's format."""
    if not isinstance(value, dict) or "question" in value:
        return None
    site = next((site for site in _SITES if site.matches_record(value)), None)
    # A generic thread may share a site's field names, and list its replies under another key.
    lists = {name for name in POST_LIST_NAMES if value.get(name) and isinstance(value[name], list)}
    return site if site and lists.issubset(site.REPLY_LISTS) else None
