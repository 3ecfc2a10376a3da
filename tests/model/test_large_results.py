"""The status of results, and marginals of a network that is too large for MAP inference."""

import pytest

from mlnqa import Model
from mlnqa.errors import LimitError, MlnqaWarning, UsageError
from mlnqa.infer import pipeline
from mlnqa.model.listing import PredictionWriter

RULES = "person = {A, B}\nobserved Smokes(person)\nhidden Cancer(person)\n"
RULES += "2 Smokes(x) => Cancer(x)\n-1 Cancer(x)\n"


@pytest.fixture
def map_limit(monkeypatch):
    def raise_limit_error(*arguments):
        raise LimitError("too many groundings")

    monkeypatch.setattr(pipeline, "solve_map", raise_limit_error)


@pytest.mark.usefixtures("map_limit")
def test_marginals_are_thresholded_without_a_map_state():
    model, tables = Model(RULES), {"Smokes": [["A"]]}
    with pytest.warns(MlnqaWarning, match="too large for MAP inference"):
        frame = model.predict(tables, marginals=True)["Cancer"]
        [prediction] = model.predict_each(tables, marginals=True)
    assert dict(zip(frame.person, frame.truth, strict=True)) == {"A": True, "B": False}
    assert frame.attrs["thresholded"] and not frame.attrs["optimal"]
    assert prediction.to_dict()["thresholded"]
    assert "MAP state" not in PredictionWriter().render(prediction)
    scores = model.evaluate(tables | {"Cancer": [["A"]]})
    assert scores["thresholded"] and scores["predicates"]["Cancer"]["f1"] == 1
    with pytest.raises(LimitError):
        model.predict(tables)


def test_inference_method_is_selected_and_reported():
    rules = RULES + "1 Cancer(A) ^ Cancer(B)\n"
    frame = Model(rules, inference="sampling").predict_proba({"Smokes": [["A"]]})["Cancer"]
    assert frame.attrs["inference_methods"] == ["sampling"] and not frame.attrs["exact"]
    with pytest.raises(UsageError, match="inference must be one of"):
        Model(rules, inference="unknown")
