import csv
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import wcwidth
from hypothesis import given
from hypothesis import strategies as st

from mlnqa.errors import DataError
from mlnqa.posts import read_threads, write_threads
from mlnqa.threads.views import FORMATS, View
from mlnqa.threads.views.layout import wrap_text
from tests.views.samples import INJECTION_TEXT, build_injection_result, build_result

PC_CORPUS = Path(__file__).parents[2] / "corpora" / "pc.jsonl"


def test_full_text_view_lists_every_group():
    texts = ["光回線がいいです。応答が速く、安定しています。", "光。", "Use 5G\nat home", "lol"]
    relations = [(1, 2, "summary"), (1, 3, "contradiction")]
    assert View(width=48, full=True).render(
        build_result(texts, relations, non_answers={4})
    ).splitlines() == [
        "== t: 3 answers, 2 distinct, 1 disagreement",
        "Question t?",
        "",
        "A  2 people  #1  光回線がいいです。応答が速く、",
        "                 安定しています。",
        "             #2  光。",
        "             Disagrees with B",
        "",
        "B  1 person  #3  Use 5G at home",
        "             Disagrees with A",
        "",
        "Not answers: #4",
        "",
    ]


@given(st.text("ab 日、ｶ\u0301🙂\n", max_size=60), st.integers(4, 12), st.integers(1, 9))
def test_wrap_text_fits_width_and_marks_truncation(text, width, max_lines):
    lines = wrap_text(text, width, max_lines)
    assert len(lines) <= max_lines
    assert all(wcwidth.width(line) <= width for line in lines)
    output, expected = "".join("".join(lines).split()), "".join(text.split())
    assert output == expected or (output.endswith("...") and expected.startswith(output[:-3]))


def test_wrap_text_ignores_leading_whitespace():
    assert wrap_text(" " * 5000 + "word", 20, 1) == ["word"]


@pytest.mark.parametrize("format", FORMATS)
def test_view_escapes_control_characters(format, tmp_path):
    View(format, rows="posts").save([build_injection_result()], tmp_path / "out")
    written = (tmp_path / "out").read_text()
    assert "P(x) => Q(x)." in " ".join(written.split())
    assert not set(written) & set("\x1b\x9b\u2028")


def test_jsonl_preserves_injection_text():
    assert (
        json.loads(View("jsonl").render(build_injection_result()))["replies"][0]["text"]
        == INJECTION_TEXT
    )


@pytest.mark.parametrize("rows", ["relations", "groups", "posts"])
def test_csv_escapes_formulas(rows, tmp_path):
    View("csv", rows=rows).save([build_injection_result()], tmp_path / "out.csv")
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert any(cell.startswith("'=") for cell in cells)
    assert not any(cell.startswith("=") for cell in cells)


def test_csv_groups_include_custom_fields(capsys):
    first = build_result("ab", [(1, 2, "subsumption")])
    second = build_result("c", non_answers={1}, name="u")
    second = replace(second, replies=(replace(second.replies[0], extra={"score": -1}),))
    View("csv", rows="groups").save([first, second])
    assert capsys.readouterr().out.splitlines() == [
        "thread,id,group,people,best,is_answer,confidence,author,time,text,score",
        "t,1,A,2,false,true,,,,a,",
        "t,2,A,2,true,true,,,,b,",
        "u,1,,,,false,,,,c,-1",
    ]


def test_csv_round_trips_posts_and_relations(tmp_path):
    threads = list(read_threads(PC_CORPUS))
    threads.append(next(read_threads(PC_CORPUS)))
    threads[-1] = replace(threads[0], id="x", question=replace(threads[0].question, text=" -1\n"))
    for rows in ("posts", "relations"):
        View("csv", rows=rows).save(threads, tmp_path / f"{rows}.csv")
    assert list(read_threads(tmp_path)) == threads


def run_convert(*arguments, **options):
    command = [sys.executable, "-c", "from mlnqa.cli import main; main()", "convert", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)


def test_convert_reads_stdin_and_counts_bad_records():
    table = "n,words\n1,Why?\n1,a,b\n1,So.\n"
    options = ["--column", "thread=n", "--column", "text=2", "--skip-bad", "--format", "text"]
    run = run_convert("-", *options, input=table)
    assert run.stdout == "== 1: 1 reply\nWhy?\n\nTop answers\n#1  So.\n\n"
    assert run.stderr.startswith("skipped: <stdin>:3: ")
    assert run.stderr.endswith("skipped 1 bad record\n")


def test_convert_infers_format_from_output_or_rows(tmp_path):
    def run(*arguments):
        return run_convert(
            "-", *arguments, input='{"question": "q", "replies": ["a"]}', cwd=tmp_path
        )

    run("-o", "site/")
    assert (tmp_path / "site" / "index.html").exists()
    run("-o", "posts.tsv")
    assert (tmp_path / "posts.tsv").read_text().startswith("thread\tid\ttype\t")
    assert run("--rows", "groups").stdout.startswith("thread,id,group,")
    assert "--rows is for csv" in run("--rows", "groups", "-o", "a.html").stderr
    assert ".xlsx files are not written" in run("-o", "a.xlsx").stderr


def test_convert_preserves_output_on_error(tmp_path):
    source, target = tmp_path / "in.jsonl", tmp_path / "out.html"
    source.write_text('{"question": "q"}\n{\n')
    target.write_text("old")
    run = run_convert(source, "-o", target)
    assert (run.returncode, target.read_text()) == (1, "old")
    assert run.stderr.startswith(f"error: {source}:2:2: this is not valid JSON")
    assert "also an input" in run_convert(source, "-o", source).stderr


def test_save_numbers_threads_without_id(tmp_path):
    results = [build_result(["Vinegar."], name=name) for name in ("", "own", "")]
    View("csv", rows="posts").save(results, tmp_path / "posts.csv")
    ids = [thread.id for thread in read_threads(tmp_path / "posts.csv")]
    assert ids == ["thread-1", "own", "thread-3"]


@pytest.mark.parametrize("write", [write_threads, View("jsonl").save])
def test_writers_accept_one_thread(tmp_path, write):
    write(build_result(["Vinegar."]), tmp_path / "one.jsonl")
    assert [thread.id for thread in read_threads(tmp_path / "one.jsonl")] == ["t"]


@pytest.mark.parametrize("rows", ["points", "groups"])
def test_digest_table_is_not_read_as_threads(tmp_path, rows):
    View("csv", rows=rows).save(build_result(["Vinegar.", "Soap."]), tmp_path / "digest.csv")
    with pytest.raises(DataError, match=f"digest.csv:1: this table was written with --rows {rows}"):
        list(read_threads(tmp_path / "digest.csv"))


def test_groups_table_joins_a_table_of_questions(tmp_path):
    View("csv", rows="groups").save(build_result(["Vinegar.", "Soap."]), tmp_path / "groups.csv")
    (tmp_path / "questions.csv").write_text("id,text\nt,How?\n", "utf-8")
    [thread] = read_threads(tmp_path)
    assert [post.text for post in thread.posts] == ["How?", "Vinegar.", "Soap."]
