"""Files that a release wrote must open whole in every later one. Never write them anew."""

import json
from dataclasses import astuple
from datetime import UTC, datetime
from pathlib import Path

import pytest

import mlnqa
from mlnqa.errors import ModelError
from mlnqa.model import archive, serialization
from mlnqa.threads.evidence.lexical import stack

STORED = Path(__file__).with_name("stored")
MODEL, LABELLED = STORED / "format-1.mlnqa", STORED / "format-1-labelled.jsonl"


@pytest.fixture(scope="module")
def model():
    return mlnqa.Model.load(MODEL, predicates=STORED / "predicates.py")


def test_stored_model_has_rules_weights_and_fit_states(model):
    weights = [weight for *_, weight in model.weights.items()]
    assert (len(model.state.program.rules), len(weights)) == (123, 19_073)
    assert sum(map(abs, weights)) == pytest.approx(19409.966666624416, rel=1e-12)
    (strongest,) = model.strongest_weights(1)
    assert (strongest.weight, strongest.constants) == (9.511458333348855, ("Equivalence",))
    assert model.state.fitted.fit_states.states["lengths"]["quartiles"].tolist() == [
        21.25,
        40,
        60.75,
    ]
    assert model.state.fitted.metadata["languages"] == ["en", "ja"]
    assert len(model.state.fitted.metadata["threads"]) == 18


def test_stored_model_round_trips(model):
    stored, again = archive.read_document(MODEL), serialization.serialize_model(model.state)
    assert again.keys() >= stored.keys()
    for part in ("source", "declarations", "supplied"):
        assert again[part] == stored[part]
    assert again["notes"]["calibration"] == stored["notes"]["calibration"]


def test_stored_model_reproduces_labels(model):
    def labels(thread):
        return [r.is_answer for r in thread.replies], [astuple(r)[:3] for r in thread.relations]

    then = list(mlnqa.read_threads(LABELLED))
    assert [len(thread.relations) for thread in then] == [6, 6, 6]
    assert list(map(labels, model.predict(then))) == list(map(labels, then))


def test_stored_thread_file_keeps_all_fields():
    def at(minute):
        return datetime(2026, 4, 1, 0, minute, tzinfo=UTC)

    assert list(mlnqa.read_threads(STORED / "threads.jsonl")) == [
        mlnqa.Thread(
            mlnqa.Post("How do I descale a kettle?", "q", "u1", at(0), title="Scale"),
            (
                mlnqa.Post(
                    "クエン酸で。", "a", "u2", at(5), "", "boil()", True, 0.75, {"score": 4}
                ),
                mlnqa.Post("Citric acid.", "b", time=at(10), is_answer=True),
                mlnqa.Post("Thanks!", "c", time=at(15), is_answer=False),
                mlnqa.Post("Vinegar?", "d", time=at(20)),
            ),
            (mlnqa.Relation("a", "b", "equivalence", 0.5, 0.875),),
            "kettle",
            "home",
            {"site": "example"},
        )
    ]


def test_labelled_threads_keep_their_posts_and_labels(tmp_path):
    def content(path):
        records = map(json.loads, path.read_bytes().splitlines())
        return [[r[key] for key in ("id", "question", "replies", "relations")] for r in records]

    mlnqa.write_threads(mlnqa.read_threads(LABELLED), tmp_path / "again.jsonl")
    assert content(tmp_path / "again.jsonl") == content(LABELLED)


def load_fixture(name, monkeypatch, prefix="format-1"):
    """`encoder/` is a random DeBERTa of width 16. The models were trained on 36 threads."""
    if name == "neural":
        torch = pytest.importorskip("torch")
        pytest.importorskip("transformers")
        device = torch.device("cpu"), torch.float32
        monkeypatch.setattr("mlnqa.threads.evidence.neural.encoder.select_device", lambda: device)
    resources = {"encoder": STORED / "encoder"} if name == "neural" else {}
    return mlnqa.Model.load(STORED / f"{prefix}-{name}.mlnqa", resources=resources)


def assert_expected_predictions(model, name, prefix="format-1"):
    lines = (STORED / f"{prefix}-{name}-expected.jsonl").read_bytes().splitlines()
    results = model.predict(STORED / "format-1-inputs.jsonl")
    assert {result.details["language"] for result in results} == {"en", "ja"}
    for result, expected in zip(results, map(json.loads, lines), strict=True):
        actual = [[reply.id, reply.is_answer, reply.confidence] for reply in result.replies]
        actual += [list(astuple(relation)[:4]) for relation in result.relations]
        rows = expected["replies"] + expected["relations"]
        assert actual == [pytest.approx(row, abs=1e-4) for row in rows], result.id


@pytest.mark.parametrize("name", ["default", "neural"])
@pytest.mark.parametrize("prefix", ["format-1", "features-2"])
def test_stored_model_reproduces_labels_and_confidences(name, prefix, monkeypatch):
    assert_expected_predictions(load_fixture(name, monkeypatch, prefix), name, prefix)


@pytest.mark.parametrize("features", ["compute_reply_features", "compute_pair_features"])
@pytest.mark.parametrize("index", [0, 25, 50])
def test_expected_predictions_detect_swapped_columns(features, index, monkeypatch):
    compute_columns = getattr(stack, features)

    def swap_columns(*arguments):
        columns = list(compute_columns(*arguments))
        columns[index], columns[index + 1] = columns[index + 1], columns[index]
        return columns

    monkeypatch.setattr(stack, features, swap_columns)
    with pytest.raises(AssertionError):
        assert_expected_predictions(load_fixture("default", monkeypatch), "default")


def test_training_stores_feature_versions(tmp_path):
    model = mlnqa.Model.load(STORED / "format-1-default.mlnqa")
    model.fit(LABELLED, warm_start=True).save(tmp_path / "model.mlnqa")
    notes = mlnqa.Model.load(tmp_path / "model.mlnqa").state.fitted.metadata
    assert notes["feature_versions"] == {"default": 2, "paper": 1}


@pytest.mark.parametrize(("source", "version"), [("default", 99), ("default", "1"), ("other", 1)])
def test_load_rejects_unknown_feature_version(source, version, tmp_path):
    model = mlnqa.Model.load(STORED / "format-1-default.mlnqa")
    model.state.fitted.metadata["feature_versions"] = {source: version}
    model.save(tmp_path / "model.mlnqa")
    with pytest.raises(ModelError, match=f"version {version!r} of the evidence source '{source}'"):
        mlnqa.Model.load(tmp_path / "model.mlnqa")
