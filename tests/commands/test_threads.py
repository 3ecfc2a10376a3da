import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import mlnqa
from mlnqa.errors import DataError, LimitError, ModelError, UsageError
from tests.commands.shell import run_cli, run_cli_json, write_files
from tests.threads.samples import ROOT, SMALL_RULES, load_corpus

PREDICATES = """
import mlnqa

@mlnqa.predicate
def asks(post: mlnqa.Post) -> bool:
    return "？" in post.text
"""


@pytest.fixture(autouse=True)
def input_files(working_directory):
    mlnqa.write_threads(load_corpus("love")[:20], "t.jsonl")


def get_labels(record):
    relations = [(r["earlier"], r["later"], r["label"]) for r in record["relations"]]
    return [reply["is_answer"] for reply in record["replies"]], relations


def test_infer_jsonl_adds_predictions_to_input(model_path):
    inputs = run_cli_json("convert", "t.jsonl", "--format", "jsonl")
    predictions = run_cli_json("infer", "t.jsonl", "--model", model_path, "--format", "jsonl")
    assert [(r["id"], r["question"], r["optimal"]) for r in predictions] == [
        (r["id"], r["question"], True) for r in inputs
    ]
    assert all(0 < reply["confidence"] < 1 for r in predictions for reply in r["replies"])
    assert list(map(get_labels, predictions)) != list(map(get_labels, inputs))
    kept = run_cli_json(
        "infer", "t.jsonl", "--model", model_path, "--format", "jsonl", "--keep-labels"
    )
    assert list(map(get_labels, kept)) == list(map(get_labels, inputs))


def test_infer_writes_text_db_and_marginals(model_path):
    options = ("infer", "t.jsonl", "--model", model_path, "--min-answers", 8)
    long = [thread.id for thread in load_corpus("love")[:20] if len(thread.replies) >= 8]
    assert run_cli(*options).count("== love-") == len(long) > 0
    assert run_cli(*options, "--format", "db").startswith(
        f"// {long[0]}: optimal\nhasqarelation(0,"
    )
    first = run_cli_json(*options, "--marginals", "--samples", 20)[0]
    assert 0 <= first["marginals"]["aarelation(1, 2, Summary)"] <= 1


def test_train_warm_starts_with_custom_predicates():
    write_files(my_py=PREDICATES, my_mln=SMALL_RULES + "asks(j) => hasqarelation(q, j)\n")
    run_cli("train", "t.jsonl", "--rules", "my.mln", "--predicates", "my.py", "-o", "first")
    with pytest.raises(ModelError, match="not supplied: asks"):
        run_cli("infer", "t.jsonl", "--model", "first")
    mlnqa.write_threads(load_corpus("english")[:3], "more.jsonl")
    run_cli("train", "more.jsonl", "--model", "first", "--predicates", "my.py", "-o", "second")
    first, second = (
        {w[:2] for w in mlnqa.Model.load(m).weights.items()} for m in ("first", "second")
    )
    assert len(first & second) > 0.9 * len(first)
    assert mlnqa.Model.load("second").state.fitted.metadata["languages"] == ["en", "ja"]


def test_train_does_not_replace_a_data_file():
    write_files(labels_jsonl="{}", r_mln=SMALL_RULES)
    with pytest.raises(UsageError, match=r"labels\.jsonl is a data file"):
        run_cli("train", "--rules", "r.mln", "-o", "labels.jsonl", "t.jsonl")
    assert Path("labels.jsonl").read_text("utf-8") == "{}"


@pytest.mark.parametrize(
    ("atom", "hint"),
    [
        ("aarelation(1, 2, summary)", "did you mean aarelation(1, 2, Summary)?"),
        ("aarelation(2, 1, Summary)", "did you mean aarelation(1, 2, Summary)?"),
        ("hasqarelation(1, 0)", "did you mean hasqarelation(0, 1)?"),
        (
            "aarelation(1, 2, Other)",
            "check the constants, which are of the types post, post, label",
        ),
        ("hasqarelation(0, 99)", "check the constants, which are of the types post, post"),
    ],
)
def test_explain_suggests_atom_in_another_case_or_order(model_path, atom, hint):
    with pytest.raises(UsageError, match="there is no atom") as raised:
        run_cli("explain", atom, "t.jsonl", "--model", model_path, "--example", 0)
    assert raised.value.hint == hint


def test_commands_accept_custom_labels(monkeypatch):
    example = ROOT / "examples/own-labels"
    monkeypatch.setattr(sys, "argv", ["", "t.jsonl", "three.jsonl"])
    runpy.run_path(str(example / "relabel.py"))
    options = ("three.jsonl", "--rules", example / "three.mln", "--epochs", 3)
    (scores,) = run_cli_json(
        "evaluate", *options, "--folds", 2, "--against", "svm", "--predictions", "p.jsonl", "--json"
    )
    assert list(scores["f1"]) == list(scores["against"]["svm"]["f1"])
    assert list(scores["f1"]) == ["answer", "same", "conflict", "neither"]
    assert scores["super_f1"]["coarse: similar"] == scores["f1"]["same"] > 0
    assert scores["support"]["coarse: contradiction"] == scores["support"]["conflict"] > 0
    assert scores["macro_f1"] == pytest.approx(sum(list(scores["f1"].values())[1:]) / 3)
    assert len(list(mlnqa.read_threads("p.jsonl", ["same", "conflict", "neither"]))) == 20
    run_cli("train", *options, "-o", "m")
    assert "Disagrees with" in run_cli("infer", "three.jsonl", "--model", "m", "--keep-labels")
    run_cli("infer", "three.jsonl", "--model", "m", "-o", "report.html")
    assert "conflict" in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("infer t.jsonl --model default --rules paper", "not both"),
        ("infer t.jsonl a.db --rules paper", "cannot be given together"),
        ("infer a.db", "needs rules"),
        ("infer t.jsonl --dialect tuffy", "read without a dialect"),
        ("infer t.jsonl --rules paper --resume", "with the -o FILE"),
        ("infer t.jsonl --rules paper --jobs -1", "jobs must be"),
        ("evaluate t.jsonl --model default --folds 2", "trains anew"),
        ("evaluate t.jsonl --rules paper --folds 21", "cannot split 20"),
        ("evaluate t.jsonl --rules paper --folds 2 --predictions t.jsonl", "also an input"),
    ],
)
def test_commands_reject_incompatible_options(arguments, message):
    with pytest.raises(UsageError, match=message):
        run_cli(*arguments.split())


def test_rules_option_uses_built_in_weights_and_rejects_model_file(model_path):
    assert run_cli("infer", "t.jsonl", "--rules", "default") == run_cli("infer", "t.jsonl")
    with pytest.raises(UsageError, match="is a trained model"):
        run_cli("infer", "t.jsonl", "--rules", model_path)


def test_commands_handle_filter_that_excludes_all_threads():
    assert run_cli("infer", "t.jsonl", "--min-answers", 99) == ""
    with pytest.raises(DataError, match="the data is empty"):
        run_cli("train", "t.jsonl", "--min-answers", 99, "-o", "m")


def test_infer_rejects_or_skips_thread_over_max_replies(model_path):
    long = mlnqa.parse_thread({"question": {"text": "?"}, "replies": [{"text": "a"}] * 201})
    mlnqa.write_threads([load_corpus("pc")[0], long], "t.jsonl")
    with pytest.raises(LimitError, match=r"t\.jsonl:2: .* 200 replies"):
        run_cli("infer", "t.jsonl", "--model", model_path, "--all-pairs")
    with pytest.raises(LimitError, match="200 replies"):
        mlnqa.Model.load(model_path, max_replies=200).predict(long)
    output = run_cli("infer", "t.jsonl", "--model", model_path, "--all-pairs", "--skip-bad")
    assert output.count("== ") == 1
    write_files(r_mln='#include "thread"\n1 hasqarelation(q, j)\n')
    predictions = run_cli_json(
        "infer", "t.jsonl", "--rules=r.mln", "--max-replies=201", "--format=jsonl"
    )
    assert [len(record["replies"]) for record in predictions] == [6, 201]


def test_help_does_not_import_numpy():
    script = (
        "import sys; from mlnqa.cli import commands; commands(['--help'], standalone_mode=False)"
    )
    script += "; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
