"""The exports of Reddit, Hacker News, GitHub, the Stack Exchange API and ConvoKit."""

import csv
import io
import json

import pytest

from mlnqa.errors import DataError, LimitError, MlnqaWarning
from mlnqa.posts import build_thread_record, read_threads

pytestmark = pytest.mark.filterwarnings("error::mlnqa.errors.MlnqaWarning")

TIME = 1_700_000_000


def dump_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def dump_csv(records):
    writer = csv.DictWriter(file := io.StringIO(), records[0])
    writer.writeheader()
    writer.writerows(records)
    return file.getvalue()


def list_tree(thread):
    return [(r.id, r.extra.get("parent"), r.extra.get("depth")) for r in thread.replies]


def build_comment(comment_id, parent_id, body, offset):
    fields = {"id": comment_id, "parent_id": parent_id, "link_id": "t3_s1", "body": body}
    return fields | {"author": f"u{offset}", "created_utc": TIME + offset, "score": offset}


def build_listing(*children):
    return {"kind": "Listing", "data": {"children": [{"kind": k, "data": d} for k, d in children]}}


SUBMISSION = {"id": "s1", "title": "Tea &amp; milk?", "selftext": "Which goes **first**?"} | {
    "author": "ann",
    "created_utc": TIME,
    "subreddit": "tea",
}
COMMENTS = [
    build_comment("c1", "t3_s1", "Milk, see [this](https://a.example/?a=1&amp;b=2)", 1),
    build_comment("c2", "t1_c1", "&gt; Milk\n\nNo:\n\n    if a &lt; b", 2),
    build_comment("c3", "t1_c2", "&gt;!List&lt;int&gt;!&lt;\n\n&amp;#x200B;", 3),
    build_comment("c4", "t3_s1", "1984.", 4),
]
NESTED_LISTING = build_listing(
    (
        "t1",
        COMMENTS[0]
        | {
            "depth": 0,
            "replies": build_listing(
                ("t1", COMMENTS[1] | {"replies": build_listing(("t1", COMMENTS[2]))})
            ),
        },
    ),
    ("t1", COMMENTS[3] | {"replies": ""}),
)
PARTIAL_LISTINGS = [
    build_listing(("t3", SUBMISSION)),
    build_listing(("t1", COMMENTS[0]), ("more", {"children": ["c2", "c3", "c4"]})),
]
SCRIPT_COMMENTS = [
    {"id": f"t1_{c['id']}", "parent": c["parent_id"], "time": c["created_utc"]}
    | {name: c[name] for name in ("body", "author", "score")}
    for c in COMMENTS
]
PLAIN_SUBMISSION = {"body" if k == "selftext" else k: v for k, v in SUBMISSION.items()}
REDDIT_EXPORTS = {
    "listings": json.dumps([build_listing(("t3", SUBMISSION)), NESTED_LISTING]),
    "morechildren": {
        "a.json": json.dumps(PARTIAL_LISTINGS),
        "b.json": json.dumps(
            {"json": {"data": {"things": [{"kind": "t1", "data": c} for c in COMMENTS]}}}
        ),
    },
    "pushshift": {
        "s.json": json.dumps({"data": [SUBMISSION], "metadata": {"size": 1}}),
        "c.json": json.dumps({"data": COMMENTS}, indent=4),
    },
    "jsonl": {"s.jsonl": dump_lines([SUBMISSION]), "c.jsonl": dump_lines(COMMENTS)},
    "comments first": {"c.jsonl": dump_lines(COMMENTS[::-1]), "s.jsonl": dump_lines([SUBMISSION])},
    "csv": {"c.csv": dump_csv(COMMENTS), "s.csv": dump_csv([SUBMISSION])},
    "csv and jsonl": {"s.csv": dump_csv([PLAIN_SUBMISSION]), "c.jsonl": dump_lines(COMMENTS)},
    "no link_id": dump_lines([*SCRIPT_COMMENTS, SUBMISSION]),
    "script": json.dumps(PLAIN_SUBMISSION | {"posts": SCRIPT_COMMENTS}),
}


@pytest.mark.parametrize("name", REDDIT_EXPORTS)
def test_read_reddit_exports(read_files, name):
    [thread] = read_files(REDDIT_EXPORTS[name])
    assert (thread.id, thread.category, thread.question.title) == ("s1", "tea", "Tea & milk?")
    assert [(post.author, post.text, post.code) for post in thread.posts] == [
        ("ann", "Which goes first?", ""),
        ("u1", "Milk, see this (https://a.example/?a=1&b=2)", ""),
        ("u2", "> Milk\n\nNo:", "if a < b"),
        ("u3", "List<int>", ""),
        ("u4", "1984.", ""),
    ]
    assert list_tree(thread) == [("c1", None, 1), ("c2", "c1", 2), ("c3", "c2", 3), ("c4", None, 1)]
    assert [reply.extra["score"] for reply in thread.replies] == [1, 2, 3, 4]
    assert read_files(json.dumps(build_thread_record(thread))) == [thread]


@pytest.mark.parametrize(("name", "dump"), [("c.jsonl", dump_lines), ("c.csv", dump_csv)])
def test_read_pushshift_null_and_decimal_parent_ids(read_files, name, dump):
    comments = [
        COMMENTS[0] | {"id": "j3k9x2a", "parent_id": None},
        COMMENTS[1] | {"id": "j3k9x2b", "parent_id": int("j3k9x2a", 36)},
    ]
    [thread] = read_files({"s.jsonl": dump_lines([SUBMISSION]), name: dump(comments)})
    assert list_tree(thread) == [("j3k9x2a", None, 1), ("j3k9x2b", "j3k9x2a", 2)]


def test_read_reddit_counts_omitted_comments(read_files):
    with pytest.warns(MlnqaWarning, match="at least 3 of the replies"):
        [thread] = read_files(json.dumps(PARTIAL_LISTINGS))
    assert list_tree(thread) == [("c1", None, 1)]


def test_read_reddit_skips_only_invalid_comment(read_files):
    comments = [("t1", COMMENTS[0] | {"body": "a" * 300_000}), ("t1", COMMENTS[1])]
    errors = []
    content = json.dumps([build_listing(("t3", SUBMISSION), *comments)])
    [thread] = read_files(content, on_bad=errors.append)
    assert (len(errors), list_tree(thread)) == (1, [("c2", "c1", 2)])


@pytest.mark.parametrize(
    "record",
    [
        {"kind": "Listing", "data": {"children": [3]}},
        {"kind": "Listing", "data": {}},
        {"type": "story", "id": 1, "by": "a", "time": 1, "text": []} | {"title": {"a": 1}},
        {"question_id": 1, "creation_date": 1, "owner": {}, "body": "a", "answers": [3]},
        {"title": "a", "number": 1, "node_id": "a", "body": "b", "comments": [3]},
    ],
)
def test_malformed_site_record_raises(read_files, record):
    with pytest.raises(DataError, match=r"jsonl:1: .*not a valid .* record"):
        read_files(json.dumps(record))


@pytest.mark.parametrize(
    ("name", "old", "new"), [("c.csv", "body", "content_md"), ("s.csv", "selftext", "details")]
)
def test_read_reddit_without_text_column_raises(read_files, name, old, new):
    files = REDDIT_EXPORTS["csv"]
    with pytest.raises(DataError, match=f"(?s)no text field.*rename '{new}' to {old}"):
        read_files(files | {name: files[name].replace(old, new, 1)})


@pytest.mark.parametrize(
    "record",
    [
        SUBMISSION | {"answers": [{"body": "a"}]},
        SUBMISSION | {"comments": ["a"]},
        {"title": "T", "body": "Q", "author": {"login": "ann"}, "replies": [{"body": "a"}]},
    ],
)
def test_generic_thread_with_site_field_names_keeps_replies(read_files, record):
    [thread] = read_files(json.dumps(record))
    assert [reply.text for reply in thread.replies] == ["a"]


def build_item(item_id, parent, text):
    fields = {"id": item_id, "type": "comment", "by": f"u{item_id}", "time": TIME + item_id}
    return fields | {"parent": parent, "text": text}


STORY = {"id": 1, "type": "story", "by": "ann", "time": TIME, "title": "Ask HN: Vim&#x27;s rival?"}
LINK = '<a href="https:&#x2F;&#x2F;a.example&#x2F;long" rel="nofollow">https:&#x2F;&#x2F;a...</a>'
ITEMS = [
    STORY | {"kids": [2], "score": 7},
    build_item(2, 1, f"Emacs<p>{LINK}"),
    {"id": 3, "type": "comment", "deleted": True, "parent": 2, "time": TIME + 3},
    build_item(4, 3, "&gt;Emacs<p>No<pre><code>a &lt; b</code></pre>"),
]


ITEM_COLUMNS = sorted({name for item in ITEMS for name in item})


def build_algolia_item(item):
    children = [build_algolia_item(other) for other in ITEMS if other.get("parent") == item["id"]]
    return {name: item.get(name) for name in ("id", "type", "title", "text")} | {
        "created_at_i": item["time"],
        "author": item.get("by"),
        "points": item.get("score"),
        "parent_id": item.get("parent"),
        "story_id": 1,
        "children": children,
    }


def build_hit(item):
    hit = build_algolia_item(item)
    del hit["type"], hit["children"]
    return {"objectID": str(hit.pop("id")), "comment_text": hit.pop("text"), **hit}


@pytest.mark.parametrize(
    "files",
    [
        dump_lines([*ITEMS[::-1], None]),
        {"0.json": "null"} | {f"{item['id']}.json": json.dumps(item) for item in ITEMS},
        {"a.csv": dump_csv([dict.fromkeys(ITEM_COLUMNS) | item for item in ITEMS])},
        json.dumps(build_algolia_item(ITEMS[0])),
        json.dumps({"hits": [*map(build_hit, ITEMS)], "nbHits": 4}),
    ],
    ids=["firebase", "file per item", "csv", "algolia item", "algolia search"],
)
def test_read_hacker_news(read_files, files):
    [thread] = read_files(files)
    assert (thread.question.title, thread.question.extra["score"]) == ("Ask HN: Vim's rival?", 7)
    assert [(reply.author, reply.text, reply.code) for reply in thread.replies] == [
        ("u2", "Emacs\n\nhttps://a.example/long", ""),
        (None, "[deleted]", ""),
        ("u4", "> Emacs\n\nNo", "a < b"),
    ]
    assert list_tree(thread) == [("2", None, 1), ("3", "2", 2), ("4", "3", 3)]


def test_read_hacker_news_accepts_chain_at_reply_limit(read_files):
    items = [build_item(n, n - 1, "Yes") for n in range(5002, 1, -1)]
    [thread] = read_files(dump_lines([*items[1:], STORY]))
    assert list_tree(thread)[-1] == ("5001", "5000", 5000)
    with pytest.raises(LimitError, match="5,000 replies"):
        read_files(dump_lines([*items, STORY]))


API_URL = "https://api.github.com/repos/o/r/issues/7"
ISSUE_BODY = "<!-- template -->\r\nIt `fails`:\r\n```sh\r\nmake\r\n```"
ISSUE = {"id": 70, "node_id": "I", "url": API_URL, "number": 7, "title": "Build <fails>"} | {
    "body": ISSUE_BODY,
    "user": {"login": "ann"},
    "comments": 1,
}
COMMENT = {"id": 71, "node_id": "C", "issue_url": API_URL, "body": "> fails\n\nUse **gcc**"} | {
    "user": {"login": "bo"},
    "reactions": {"+1": 3, "-1": 1, "heart": 5},
}
NODE = {"id": "71", "author": {"login": "bo"}, "body": COMMENT["body"]} | {
    "reactionGroups": [{"content": "THUMBS_UP", "users": {"totalCount": 2}}]
}
ISSUE_NODE = {"number": 7, "title": ISSUE["title"], "body": ISSUE_BODY, "author": {"login": "ann"}}
GITHUB_EXPORTS = {
    "rest": {"comments.json": json.dumps([COMMENT]), "issues.json": json.dumps([ISSUE])},
    "slurped pages": json.dumps([[ISSUE], [COMMENT], [COMMENT], []]),
    "timeline": json.dumps(
        {"issue": ISSUE, "events": [{"event": "labeled"}, COMMENT | {"event": "commented"}]}
    ),
    "gh": json.dumps([ISSUE_NODE | {"comments": [NODE]}]),
    "graphql": json.dumps(
        {"data": {"repository": {"issue": ISSUE_NODE | {"comments": {"edges": [{"node": NODE}]}}}}}
    ),
}


@pytest.mark.parametrize("name", GITHUB_EXPORTS)
def test_read_github_issue(read_files, name):
    [thread] = read_files(GITHUB_EXPORTS[name])
    assert (thread.id, thread.question.title) == ("7", "Build <fails>")
    assert [(post.author, post.text, post.code) for post in thread.posts] == [
        ("ann", "It fails:", "make"),
        ("bo", "> fails\n\nUse gcc", ""),
    ]
    assert (thread.replies[0].id, thread.replies[0].extra) == ("71", {"score": 2})


def test_read_github_reaction_overflow_raises(read_files):
    comment = COMMENT | {"reactions": {"+1": 10**400, "-1": 0.5}}
    with pytest.raises(DataError, match=r"jsonl:2: .*not a valid GitHub record"):
        read_files(dump_lines([ISSUE, comment]))


def test_read_github_separates_repositories(read_files):
    content = json.dumps([ISSUE, COMMENT])
    threads = read_files({"a.json": content, "b.json": content.replace("o/r", "o/other")})
    assert [(thread.id, len(thread.replies)) for thread in threads] == [("7", 1), ("b:7", 1)]


def test_read_github_counts_missing_comments(read_files):
    with pytest.warns(MlnqaWarning, match="at least 1 of the replies"):
        read_files(json.dumps([ISSUE]))


def test_read_github_merges_discussion_pages(read_files):
    replies = {"nodes": [{"id": "b", "body": "Thanks", "author": None, "isAnswer": False}]}
    comments = [
        {"id": "a", "body": "Use gcc", "isAnswer": True, "upvoteCount": 4, "replies": replies},
        {"id": "c", "body": "Use clang", "isAnswer": False, "replies": {"nodes": []}},
    ]
    discussions = [
        ISSUE_NODE | {"category": {"name": "Q&A"}, "comments": {"totalCount": 2, "nodes": [c]}}
        for c in comments
    ]
    pages = ({"data": {"repository": {"discussions": {"nodes": [d]}}}} for d in discussions)
    [thread] = read_files(dump_lines(pages))
    assert list_tree(thread) == [("a", None, 1), ("b", "a", 2), ("c", None, 1)]
    assert [reply.extra["accepted"] for reply in thread.replies] == [True, False, False]
    assert (thread.category, thread.replies[0].extra["score"]) == ("Q&A", 4)
    assert all(reply.is_answer is None for reply in thread.replies)


def build_api_post(offset, **fields):
    owner = {"user_id": offset, "link": f"https://tea.example/users/{offset}"}
    return {"owner": owner, "creation_date": TIME + offset, "score": offset, **fields}


QUESTION = build_api_post(1, question_id=5, title="What&#39;s best?", body="<p>Tell me</p>")
ANSWER = build_api_post(2, question_id=5, answer_id=6, is_accepted=True) | {
    "body_markdown": "&gt; best\r\n\r\nThis:\r\n\r\n    a &lt; b"
}
ANSWER_COMMENT = build_api_post(3, comment_id=6, post_id=6, body="It&#39;s <i>right</i>")


@pytest.mark.parametrize(
    "pages",
    [
        [[QUESTION | {"answers": [ANSWER | {"comments": [ANSWER_COMMENT]}]}]],
        [[ANSWER_COMMENT], [ANSWER], [], [QUESTION | {"answer_count": 1}]],
    ],
    ids=["nested", "separate"],
)
def test_read_stack_exchange_api(read_files, pages):
    files = {f"{n}.json": json.dumps({"items": p, "has_more": False}) for n, p in enumerate(pages)}
    [thread] = read_files(files)
    assert (thread.id, thread.question.title) == ("5", "What's best?")
    assert [(post.author, post.text, post.code) for post in thread.posts] == [
        ("1", "Tell me", ""),
        ("2", "> best\n\nThis:", "a < b"),
        ("3", "It's right", ""),
    ]
    assert [reply.extra for reply in thread.replies] == [
        {"score": 2, "accepted": True, "posted_as": "answer", "depth": 1},
        {"score": 3, "posted_as": "comment", "parent": "6", "depth": 2},
    ]


def test_read_stack_exchange_api_without_bodies_raises(read_files):
    with pytest.raises(DataError, match="filter=withbody"):
        read_files(json.dumps({"items": [build_api_post(1, question_id=5, title="Why?")]}))


@pytest.mark.parametrize("keys", [("conversation_id", "speaker"), ("root", "user")])
def test_read_convokit_directory(tmp_path, keys):
    utterances = [
        {"id": name, keys[0]: "a", keys[1]: f"u{name}", "reply-to": parent, "text": text}
        | {"timestamp": None, "meta": {"score": 3, "subreddit": "tea"}}
        for name, parent, text in [("b", "a", "*Green*"), ("c", "b", "&gt; Green"), ("a", None, "")]
    ]
    (tmp_path / "utterances.jsonl").write_text(dump_lines(utterances))
    (tmp_path / "conversations.json").write_text('{"a": {"meta": {"title": "Which tea?"}}}')
    for name in ("speakers.json", "corpus.json", "index.json"):
        (tmp_path / name).write_text("{}")
    [thread] = read_threads(tmp_path)
    assert (thread.id, thread.question.title, thread.question.author) == ("a", "Which tea?", "ua")
    assert [(r.text, r.extra["score"]) for r in thread.replies] == [("Green", 3), ("> Green", 3)]
    assert list_tree(thread) == [("b", None, 1), ("c", "b", 2)]
