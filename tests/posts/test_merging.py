import json

import pytest

from mlnqa.errors import DataError
from mlnqa.posts import Relation, find_data_files, read_threads


def dump_line(question="Why?", answers=(None, None, None), relations=(), author=None):
    replies = [{"text": "a", "is_answer": answer, "author": author} for answer in answers]
    pairs = [dict(zip(("earlier", "later", "label"), r, strict=True)) for r in relations]
    return json.dumps({"id": 1, "question": question, "replies": replies, "relations": pairs})


def test_merge_overrides_labels_and_keeps_posts(read_files):
    relations = [(1, 2, "partial"), (1, 3, "partial"), (2, 3, "partial")]
    files = {
        "site.jsonl": dump_line(answers=(True, True, True), relations=relations, author="ann"),
        "fixes.jsonl": dump_line(answers=(None, None, False), relations=[(1, 2, "summary")]),
    }
    [thread] = read_files(files)
    assert [(r.author, r.is_answer) for r in thread.replies] == [("ann", b) for b in (1, 1, 0)]
    assert thread.relations == (Relation("1", "2", "summary"),)


def test_merge_marks_related_replies_as_answers(read_files):
    files = {
        "a.jsonl": dump_line(answers=(False, False)),
        "b.jsonl": dump_line(relations=[(1, 3, "partial")]),
    }
    assert [reply.is_answer for reply in read_files(files)[0].replies] == [True, False, None]


def test_merge_renames_colliding_id(read_files):
    threads = read_files({"beer.jsonl": dump_line("Ale?"), "tea.jsonl": dump_line("Green?")})
    assert [(t.id, t.question.text) for t in threads] == [("1", "Ale?"), ("tea:1", "Green?")]


def test_merge_applies_corrections_to_renamed_thread(read_files):
    fix = dump_line("Green?", answers=(False,)).replace('"id": 1', '"id": "tea:1"')
    _, tea = read_files(
        {"beer.jsonl": dump_line("Ale?"), "tea.jsonl": dump_line("Green?"), "fix.jsonl": fix}
    )
    assert (tea.id, tea.replies[0].is_answer) == ("tea:1", False)


def test_all_answers_fills_only_unknown_labels(read_files):
    [thread] = read_files(dump_line(answers=(None, False)), all_answers=True)
    assert [reply.is_answer for reply in thread.replies] == [True, False]


def test_find_data_files_expands_directories(tmp_path):
    for name in ("b.JSONL", "notes.md", ".git/x.json", "dump/Posts.xml", "dump/Users.xml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_data_files([tmp_path, tmp_path / "b.JSONL"])
    assert found == [tmp_path / "b.JSONL", tmp_path / "dump/Posts.xml"]
    with pytest.raises(DataError, match="no such file"):
        read_threads(tmp_path / "missing.csv")


def test_merge_adds_relations_to_semeval(public):
    files = [public / "semeval" / "2016-dev.xml", public / "labelled" / "qatar-living.jsonl"]
    alone = list(read_threads(files[0]))
    merged = list(read_threads(files))
    assert len(merged) == len(alone) + 118
    assert [thread.replies for thread in merged[: len(alone)]] == [t.replies for t in alone]
    assert sum(len(thread.relations) for thread in merged) == 2906
