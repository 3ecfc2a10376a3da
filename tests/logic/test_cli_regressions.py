"""CLI regression tests for defects reported against other Markov logic tools."""

import json
from pathlib import Path

import pytest

from mlnqa.errors import UsageError
from tests.commands.shell import run_cli, write_files
from tests.logic.helpers import logistic

pytestmark = pytest.mark.usefixtures("scratch")
INFER = ("infer", "a.db", "--rules", "a.mln", "--query", "P,Q")


@pytest.mark.parametrize("dialect", [None, "alchemy", "tuffy", "pracmln"])
@pytest.mark.parametrize(
    ("rules", "probability", "true"),
    [
        ("P(A) v Q(A).", 2 / 3, None),
        ("1 P(A)", 0.7310585786, True),
        ("1 P(A)\n1 P(A)", 0.8807970780, True),
        ("1e-7 P(A)", logistic(1e-7), True),
        ("-1e-7 P(A)\n800 Q(A)", logistic(-1e-7), False),
        ("800 P(A)\n800 P(A) v Q(A)", 1, True),
        ("800 P(A)\n799 !P(A)", logistic(1), True),
        ("// 1, ..., 9\n1 P(A) /* and so on... */", logistic(1), True),
    ],
)
def test_infer_marginals_and_map_state(dialect, rules, probability, true):
    write_files(a_mln=f"P(t)\nQ(t)\n{rules}", a_db="// nothing...")
    options = ("--dialect", dialect) if dialect else ()
    result = json.loads(run_cli(*INFER, *options, "--marginals", "--format", "jsonl"))
    assert result["marginals"]["P(A)"] == pytest.approx(probability, abs=1e-10)
    if true is None:
        assert result["marginals"]["Q(A)"] == pytest.approx(probability)
        assert result["atoms"]
    else:
        assert ("P(A)" in result["atoms"]) == true


@pytest.mark.parametrize("output", ["a.db", "b.db", "a.mln", "part.mln", "query.db"])
@pytest.mark.parametrize("command", ["infer", "train"])
def test_cli_rejects_output_equal_to_input(command, output):
    write_files(a_mln='#include "part.mln"\n1 P(x)', part_mln="P(t)", a_db="P(A)", b_db="P(B)")
    write_files(query_db="P(x)")
    before = Path(output).read_text()
    with pytest.raises(UsageError, match="also an input"):
        run_cli(
            command, "a.db,b.db", "--rules", "a.mln", "--query", "query.db", "-o", f"./{output}"
        )
    assert Path(output).read_text() == before


@pytest.mark.parametrize("method", ["perceptron", "margin", "pseudolikelihood"])
def test_train_accepts_rule_without_groundings(method):
    write_files(
        a_mln="P(t)\nQ(t)\nOwns(t, pet)\nOwns(x, +p) => P(x)\nOwns(x, p) => P(x)\nQ(x) => P(x)",
        a_db="P(A)\nQ(A)\nP(B)\nQ(B)\n!P(C)",
        b_db="Q(D)\nOwns(D, Cat)",
    )
    run_cli("train", "a.db", "--rules", "a.mln", "--query", "P", "--method", method, "-o", "model")
    assert json.loads(run_cli("infer", "b.db", "--model", "model", "--format", "jsonl"))[
        "atoms"
    ] == ["P(D)"]


def test_query_file_is_not_read_as_evidence():
    write_files(a_mln="P(t)\n1 P(x)", a_db="!P(A)\nt = {B}", query_db="P(x)")
    options = ("--rules", "a.mln", "--query", "query.db", "--format", "jsonl")
    assert json.loads(run_cli("infer", ".", *options))["atoms"] == ["P(B)"]
    with pytest.raises(UsageError, match="the query file"):
        run_cli("infer", "a.db,./query.db", *options)


def test_infer_reports_empty_map_state():
    write_files(a_mln="P(t)\nQ(t)\n-1 P(A)\n-1 Q(A)", a_db="")
    assert "no atom of P, Q is true" in run_cli(*INFER)
    assert json.loads(run_cli(*INFER, "--format", "jsonl"))["atoms"] == []
