import pytest

import mlnqa
from mlnqa import Post
from mlnqa.threads.deleted import is_deleted
from mlnqa.threads.views.result import Result
from tests.accuracy.examples import build_thread

SOUP = build_thread(
    "What is the best soup?",
    Post("Tomato soup with basil.", author="u1"),
    Post("[deleted]", author="[deleted]"),
    Post("Lentil soup, by far.", author="u3"),
    Post("[deleted]", author="[deleted]", extra={"posted_as": "answer"}),
    Post("[removed]", author="u5"),
)


@pytest.mark.parametrize(
    "text",
    [
        " [Deleted]\n",
        "\\[removed\\]",
        "*[deleted by user]*",
        "[ Removed by Reddit ]",
        "[unavailable]",
        "(post deleted by author)",
        "(post withdrawn by author, will be automatically deleted in 24 hours unless flagged)",
        "This comment has been removed by a blog administrator.",
        "This message was deleted.",
        "deleted",
        "この投稿は削除されました。",
        "（投稿者により削除されました）",
        "[削除済み]",
    ],
)
def test_is_deleted_matches_placeholders(text):
    assert is_deleted(Post(text))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "I deleted the cache.",
        "Removed by vinegar.",
        "[deleted] means that the author removed it.",
        "[removed by the update](https://example.com)",
        "Hidden",
        "削除してください",
        "そのファイルは削除されました",
    ],
)
def test_is_deleted_rejects_real_replies(text):
    assert not is_deleted(Post(text))


@pytest.mark.parametrize("name", ["default", "paper"])
def test_deleted_replies_are_not_answers(name):
    result = mlnqa.Model.load(name).predict(SOUP)
    deleted = [result.replies[index] for index in (1, 3, 4)]
    assert [(reply.is_answer, reply.confidence) for reply in deleted] == [(False, 0)] * 3
    assert [reply.author for reply in deleted] == [None, None, "u5"]
    assert all((r.earlier, r.later) == ("1", "3") for r in result.relations)
    assert not {"2", "4", "5"} & set(result.to_dict()["digest"]["doubtful"])


def test_digest_of_unlabelled_thread_excludes_deleted_replies():
    assert Result.from_thread(SOUP).digest().to_dict()["non_answers"] == ["2", "4", "5"]


def test_kept_label_overrides_placeholder():
    labelled = build_thread("What does Reddit show?", Post("[deleted]", is_answer=True))
    assert mlnqa.Model.load("default").predict(labelled, keep_labels=True).replies[0].is_answer
