import json
import runpy
from pathlib import Path

from tests.commands.shell import run_cli

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_smokers_example(tmp_path):
    directory, model = EXAMPLES / "smokers", tmp_path / "smokers.mlnqa"
    run_cli("train", directory / "train.db", "--rules", directory / "smokers.mln", "-o", model)
    result = json.loads(
        run_cli("infer", directory / "test.db", "--model", model, "--format", "jsonl")
    )
    assert sorted(result["atoms"]) == sorted((directory / "truth.db").read_text().split())


def test_entity_resolution(capsys):
    runpy.run_path(EXAMPLES / "entities/resolve.py")
    assert capsys.readouterr().out.splitlines() == [
        "Lantern Tea House = The Lantern Teahouse",
        "Lantern Tea House = Lantern Tea",
        "The Lantern Teahouse = Lantern Tea",
        "Amara Tailoring = Amara Tailors",
        "Iron Gate Hardware = Irongate Hardware Co",
    ]


def test_tagger_example(capsys):
    runpy.run_path(EXAMPLES / "tagger/tagger.py")
    assert capsys.readouterr().out == "a/Det playful/Adj kitten/Noun jumped/Verb suddenly/Adv\n"
