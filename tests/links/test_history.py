"""Proximity evidence uses no later answer, and no id of another site or category."""

import json
import pickle
from dataclasses import replace
from datetime import datetime

import pandas as pd
import pytest
from click.testing import CliRunner

from mlnqa import links
from mlnqa.cli import commands
from mlnqa.errors import DataError, MlnqaWarning
from mlnqa.links.scores import FORMULAS
from mlnqa.posts import Post, Thread, read_threads
from tests.links.sites import ReferenceGraph, build_answers, generate_site
from tests.links.test_proximity import build_thread, compute_evidence, offset_times

ONE_NEIGHBOUR = {(0, 0, 1): pytest.approx(1)}


@pytest.mark.parametrize(
    ("answer_time", "question_time", "is_visible"),
    [
        ("2024-01-25", "2024-01-25T09:00Z", False),
        ("25/01/2024", "2024-01-25T23:59Z", False),
        ("20240125", "2024-01-25T09:00Z", False),
        ("2024-01-25 00:00:00", "2024-01-25T09:00Z", False),
        ("2024-01-25", "2024-01-25T20:00-08:00", False),
        ("2024-01-25", "2024-01-26T00:00Z", True),
        ("2024-01-25 09:00", "2024-01-25T09:00:30Z", False),
        ("2024-01-25 09:00", "2024-01-25T09:01Z", True),
    ],
)
def test_truncated_times_do_not_leak(answer_time, question_time, is_visible):
    history = pd.DataFrame({"question": "old", "user": list("abz"), "time": answer_time})
    question = Post("?", author="a", time=datetime.fromisoformat(question_time))
    result = compute_evidence("cn", [Thread(question, (Post(".", author="b"),))], history)
    assert result == (ONE_NEIGHBOUR if is_visible else {})


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("max_answerers", [2, 3])
def test_max_answerers_counts_only_earlier_answers(name, max_answerers):
    site = offset_times(generate_site(0, users=12, questions=120))
    threads = [build_thread(day, "u3", "u0", "u1", "u5", "u11") for day in (*range(3, 100, 7), 500)]
    expected = {}
    for index, current in enumerate(threads):
        past = site[site.time < current.question.time]
        past = past[past.groupby("question").user.transform("nunique") <= max_answerers]
        if len(past):
            oracle = ReferenceGraph(past)
            known = [(i, p.author) for i, p in enumerate(current.posts) if p.author in oracle.users]
            pairs = [(i, j, x, y) for i, x in known for j, y in known if i < j]
            expected |= {(index, i, j): oracle.score(name, x, y) for i, j, x, y in pairs}
    history = pickle.loads(pickle.dumps(links.History(site, max_answerers=max_answerers)))
    assert compute_evidence(name, threads, history) == pytest.approx(expected)


def test_default_score_with_max_answerers_ignores_later_answers():
    site, threads = generate_site(1), [build_thread(50, "u0", "u1", "u2")]
    past = site[site.time < threads[0].question.time]
    actual, expected = (
        compute_evidence("default", threads, links.History(data, max_answerers=3))
        for data in (site, past)
    )
    assert actual == expected != {}


def write_dump(path, users):
    """Question 1 has answers by `users`; `users[0]` asks question 10, and `users[1]` answers."""
    posts = [(1, "", 9, 1), *((2 + n, 1, user, 2) for n, user in enumerate(users))]
    posts += [(10, "", users[0], 10), (11, 10, users[1], 11)]
    rows = "".join(
        f'<row Id="{key}" PostTypeId="{2 if parent else 1}" ParentId="{parent}" Body="text" '
        f'OwnerUserId="{user}" CreationDate="2024-01-{day:02}T12:00:00.000"/>\n'
        for key, parent, user, day in posts
    )
    path.write_text(f"<posts>\n{rows}</posts>")
    return path


def test_history_matches_threads_to_dumps(tmp_path):
    tea = write_dump(tmp_path / "tea.Posts.xml", [5, 6, 7])
    jam = write_dump(tmp_path / "jam.Posts.xml", [6, 5, 7, 8])
    history = links.History([tea, jam])
    from_tea, from_jam = (list(read_threads(path))[1] for path in (tea, jam))
    assert compute_evidence("cn", [from_tea, from_jam], history) == ONE_NEIGHBOUR | {
        (1, 0, 1): pytest.approx(2)
    }
    assert compute_evidence("cn", [replace(from_tea, span=None)], history) == ONE_NEIGHBOUR
    new_thread = replace(from_tea, span=None, id="99")
    assert compute_evidence("cn", [replace(new_thread, category="tea")], history) == ONE_NEIGHBOUR
    with pytest.warns(MlnqaWarning, match="no author .* matches .* tea, jam"):
        assert compute_evidence("cn", [new_thread], history) == {}


def test_history_ignores_dump_of_other_site(tmp_path):
    tea = write_dump(tmp_path / "tea.Posts.xml", [5, 6, 7])
    copy, jam = tmp_path / "copy.Posts.xml", tmp_path / "jam.Posts.xml"
    copy.write_text(tea.read_text())
    jam.write_text(tea.read_text().replace("T12", "T13"))
    assert compute_evidence("cn", list(read_threads(copy))[1:], tea) == ONE_NEIGHBOUR
    with pytest.warns(MlnqaWarning, match="no author .* matches"):
        assert compute_evidence("cn", list(read_threads(jam))[1:], tea) == {}


def test_read_activity_warns_on_shared_question_ids():
    first, second = build_answers(("1", "ab", 0)), build_answers(("1", "cd", 1))
    with pytest.warns(MlnqaWarning, match="share the question id '1' but no user"):
        links.read_activity([first, second])
    categorized = [first.assign(category="tea"), second.assign(category="jam")]
    assert links.build_graph(categorized).links == 2


@pytest.mark.filterwarnings("ignore:.*share the question id")
def test_question_id_is_scoped_by_category():
    tea = build_answers(("1", "ab", 0)).assign(category="tea")
    jam = build_answers(("1", "e", 1), ("2", "ej", 2)).assign(category="jam")
    assert links.predict([tea, jam], score="cn").empty
    assert links.build_graph([tea, tea.assign(category="jam")]).weights.max() == 1
    with pytest.raises(DataError, match="'1' occurs in several categories"):
        links.read_activity([tea, jam, build_answers(("1", "x", 3))])


@pytest.mark.parametrize("category", ["TEA", "", "N/A"])
def test_question_id_ignores_category_case_and_missing_values(category):
    assert (
        links.build_graph(build_answers(("1", "ab", 0)).assign(category=["tea", category])).links
        == 1
    )


def test_parent_ids_are_resolved_within_a_category():
    rows = [(1, None, "q", "tea"), (2, 1, "a", "tea"), (3, 2, "b", "tea")]
    rows += [(2, None, "q", "jam"), (3, 2, "c", "jam"), (1, 3, "d", "jam")]
    posts = pd.DataFrame(rows, columns=["id", "parent", "user", "category"])
    graph = links.build_graph(posts.assign(time="2024-01-01")).to_networkx()
    assert sorted(graph.edges) == [("a", "b"), ("c", "d")]


def test_different_threads_with_one_id_are_not_merged():
    assert links.build_graph([build_thread(1, "q", "a"), build_thread(2, "r", "b")]).links == 0


def test_evaluate_deduplicates_answers_per_period():
    answers = build_answers(("1", "ae", 0), ("2", "be", 1), ("1", "ab", 40))
    result = links.evaluate(answers, "2024-02-01", scores="cn")
    assert (result.new, result.precision["cn"]) == (1, 1)


@pytest.mark.parametrize(
    ("header", "choice"),
    [
        ("question,Who,time", "user=2"),
        ("question,Who,time", "author=Who"),
        ("question,Who,time", "history.user=2"),
        ("question,user,When", "time=3"),
        ("Item,user,time", "question=Item"),
    ],
)
def test_column_option_applies_to_the_history(tmp_path, monkeypatch, header, choice):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "h.csv").write_text(header + "".join(f"\n1,{u},2024-01-01" for u in "abz"))
    (tmp_path / "m.mln").write_text(
        '#include "thread"\n-1 hasqarelation(q, j)\n40 proximity_cn(q, j) * hasqarelation(q, j)\n'
    )
    question = {"author": "a", "time": "2024-02-01", "text": "Why?"}
    record = {"question": question, "replies": [{"author": "b", "text": "Because."}]}
    (tmp_path / "t.jsonl").write_text(json.dumps(record))
    arguments = ["infer", "t.jsonl", "--rules", "m.mln", "--history", "h.csv"]
    arguments += ["--marginals", "--format", "db"]
    assert "--column history." in str(CliRunner().invoke(commands, arguments).exception)
    assert "0.85" in CliRunner().invoke(commands, [*arguments, "--column", choice]).output
