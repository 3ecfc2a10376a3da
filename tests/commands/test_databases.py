import math
from pathlib import Path

import pytest

from mlnqa.errors import DataError, MlnqaWarning, UsageError
from tests.commands.shell import run_cli, run_cli_json, write_files

RULES = "Smokes(person)\nCancer(person)\n2 Smokes(x) => Cancer(x)\n-1 Cancer(x)\n"
CANCER = ("--rules", "r.mln", "--query", "Cancer")
SIGMOID_ONE = 1 / (1 + math.exp(-1))


@pytest.fixture(autouse=True)
def input_files(working_directory):
    write_files(r_mln=RULES, a_db="Smokes(Anna)\n!Smokes(Bob)\n", b_db="!Smokes(Cy)\n")


def test_infer_writes_one_record_per_example():
    lines = run_cli_json("infer", "a.db", "a.db,b.db", *CANCER, "--format", "jsonl")
    assert lines == [
        {"id": name, "atoms": ["Cancer(Anna)"], "optimal": True, "gap": 0.0}
        for name in ("a.db", "a.db,b.db")
    ]


@pytest.mark.parametrize("solver", ["auto", "cpsat"])
def test_infer_marginals_match_closed_form(solver):
    (line,) = run_cli_json(
        "infer", "a.db", *CANCER, "--format=jsonl", "--marginals", "--solver", solver
    )
    assert line["marginals"] == pytest.approx(
        {"Cancer(Anna)": SIGMOID_ONE, "Cancer(Bob)": 1 - SIGMOID_ONE}
    )


def test_infer_reports_empty_map_state():
    for format in ("text", "db"):
        assert "no atom of Cancer is true" in run_cli("infer", "b.db", *CANCER, "--format", format)
    with pytest.warns(MlnqaWarning, match="b.db: no atom of Cancer is true"):
        assert run_cli_json("infer", "b.db", *CANCER, "--format", "jsonl")[0]["atoms"] == []


def test_infer_round_trips_db_output_and_expands_directory():
    run_cli("infer", "a.db", *CANCER, "-o", "out.db")
    (scores,) = run_cli_json("evaluate", "a.db", *CANCER, "--truth", "out.db", "--json")
    assert scores["predicates"]["Cancer"]["f1"] == 1
    rows = run_cli("infer", ".", *CANCER, "--format", "csv").splitlines()
    assert rows[1:] == ["a.db,Cancer,Cancer(Anna),1,", "out.db,Cancer,Cancer(Anna),1,"]


@pytest.mark.parametrize("output", ["a.db", "b.db", "r.mln", "./query.txt", "more.mln"])
@pytest.mark.parametrize("command", ["infer", "train"])
def test_commands_reject_input_as_output(command, output):
    write_files(
        query_txt="Cancer\n", more_mln="// nothing\n", r_mln=RULES + '#include "more.mln"\n'
    )
    before = Path(output).read_bytes()
    with pytest.raises(UsageError, match="also an input"):
        run_cli(command, "a.db,b.db", "--rules", "r.mln", "--query", "query.txt", "-o", output)
    assert Path(output).read_bytes() == before


@pytest.mark.parametrize("dialect", [(), ("--dialect", "alchemy"), ("--dialect", "tuffy")])
def test_model_file_stores_query_and_dialect(dialect):
    write_files(r_mln=RULES.replace("2 ", "0 ").replace("-1 ", "0 "))
    write_files(t_db="Smokes(A)\nCancer(A)\n!Smokes(B)\n!Cancer(B)\n")
    run_cli("train", "t.db", *CANCER, *dialect, "--method", "margin", "-o", "m")
    Path("r.mln").unlink()
    assert run_cli_json("infer", "a.db", "--model", "m", "--format=jsonl")[0]["atoms"] == [
        "Cancer(Anna)"
    ]


def test_evaluate_matches_closed_form_metrics():
    write_files(t_db="Smokes(A)\nSmokes(B)\n!Smokes(C)\n!Smokes(D)\nCancer(A)\n?Cancer(D)\n")
    (scores,) = run_cli_json("evaluate", "t.db", *CANCER, "--json")
    cancer = scores["predicates"]["Cancer"]
    assert (cancer["f1"], cancer["auc_pr"], cancer["atoms"]) == (2 / 3, 0.5, 3)
    assert cancer["log_likelihood"] == pytest.approx(
        math.log(SIGMOID_ONE**2 * (1 - SIGMOID_ONE)) / 3
    )
    write_files(truth_db="Cancer(A)\nCancer(B)\nCancer(Stranger)\n")
    (scores,) = run_cli_json("evaluate", "t.db", *CANCER, "--truth", "truth.db", "--json")
    assert scores["predicates"]["Cancer"]["recall"] == 0.5  # A was given, and Stranger is missed
    assert "AUC-PR" in run_cli("evaluate", "t.db", "t.db,b.db", *CANCER, "--folds", 2)
    with pytest.raises(DataError, match="no atom of Cancer to score"):
        run_cli("evaluate", "a.db", *CANCER)


def test_closed_option_overrides_open_world_dialect():
    write_files(r_mln="Smokes(person)\nCancer(person)\nperson = {Anna}\n3 Smokes(x) ^ Cancer(x)\n")
    write_files(more_mln='#include "r.mln"\n-1 Cancer(x)\n', a_db="")
    options = ("a.db", "--rules=more.mln", "--query=Cancer", "--dialect=tuffy", "--format=jsonl")
    assert run_cli_json("infer", *options)[0]["atoms"] == ["Cancer(Anna)"]
    with pytest.warns(MlnqaWarning, match="no atom of Cancer is true"):
        assert run_cli_json("infer", *options, "--closed", "Smokes")[0]["atoms"] == []
