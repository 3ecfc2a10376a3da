import csv
import io
import json

import pytest
from click.testing import CliRunner

from mlnqa import links
from mlnqa.cli import commands
from mlnqa.cli import links as command_module
from mlnqa.errors import UsageError
from tests.links.sites import build_answers, generate_site

SPLIT = "2024-02-20"


def run_command(*arguments):
    return CliRunner().invoke(commands, ["links", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def answers(tmp_path):
    generate_site(0).to_csv(tmp_path / "answers.csv", index=False)
    return tmp_path / "answers.csv"


def test_evaluate_command_matches_api(answers):
    result = links.evaluate(answers, SPLIT)
    written = json.loads(run_command("evaluate", answers, "--split", SPLIT, "--json").stdout)
    assert written == result.to_dict()
    assert list(written["precision"]) == [*links.SCORES, "random"]
    lines = run_command("evaluate", answers, "--split", SPLIT).stdout.splitlines()
    counts = [written[name] for name in ("nodes", "links", "core", "old", "new")]
    assert lines[2].split() == ["all", *map(str, counts)]
    assert lines[6].split()[1:] == [f"{100 * p:.2f}" for p in result.precision.values()]


def test_help_lists_all_scores():
    assert set(command_module._SCORES.split(", ")) == set(links.SCORES)


def test_plot_bars_equal_precisions(answers, tmp_path):
    run_command("evaluate", answers, "--split", SPLIT, "--plot", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    result = links.evaluate(answers, SPLIT)
    bars = [bar.get_width() / 100 for bar in result.plot().axes[0].patches]
    assert bars == pytest.approx(list(result.precision.values()))
    assert run_command("evaluate", answers, "--split", SPLIT, "--plot", "plot.doc").exit_code == 2
    both = ("--plot", tmp_path / "plot.png", "-o", tmp_path / "plot.png")
    assert run_command("evaluate", answers, "--split", SPLIT, *both).exit_code == 2


def test_scores_option_accepts_random(answers):
    written = run_command(
        "evaluate", answers, "--split", SPLIT, "--scores", "random, WAA,", "--json"
    ).stdout
    assert list(json.loads(written)["precision"]) == ["waa", "random"]


def test_predict_command_matches_api(answers, tmp_path):
    expected = links.predict(answers, top=3, user="u9", before=SPLIT)
    options = ("predict", answers, "--top", 3, "--user", "u9", "--before", SPLIT)
    header, *rows = csv.reader(io.StringIO(run_command(*options, "--format", "csv").stdout))
    assert header == ["user", "other", "score"]
    assert [[x, y, float(score)] for x, y, score in rows] == expected.values.tolist()
    run_command(*options, "-o", tmp_path / "pairs.jsonl")
    lines = (tmp_path / "pairs.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == expected.to_dict("records")
    run_command(*options, "-o", tmp_path / "pairs.tsv")
    lines = (tmp_path / "pairs.tsv").read_text().splitlines()
    assert [line.split("\t") for line in lines] == [header, *rows]


def test_predict_escapes_user_names(tmp_path):
    path = tmp_path / "answers.csv"
    build_answers(("q", ["=1+1", "b"], 0), ("r", ["b", "c\x1b[31m"], 0)).to_csv(path, index=False)
    assert "\x1b" not in run_command("predict", path).stdout
    lines = run_command("predict", path, "--score", "cn", "--format", "csv").stdout.splitlines()
    assert lines[1] == r"'=1+1,c\x1b[31m,1.0"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["predict", "--user", "nobody"], "'nobody' has no answers"),
        (["predict", "--score", "katz"], "no score 'katz'"),
        (["evaluate", "--split", "01/02/2024"], "ambiguous"),
        (["evaluate", "--split", ""], "not a date"),
    ],
)
def test_output_is_preserved_on_error(answers, tmp_path, options, message):
    (old := tmp_path / "old.txt").write_text("kept")
    with pytest.raises(UsageError, match=message):
        run_command(*options, answers, "-o", old)
    assert old.read_text() == "kept"
