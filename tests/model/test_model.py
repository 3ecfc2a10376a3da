import math

import pandas as pd
import pytest

import mlnqa
from mlnqa.errors import DataError, ModelError, RuleError, UsageError

SMOKERS = """
observed Friends(person, person)
observed Smokes(person)
hidden Cancer(person)
2 Smokes(x) => Cancer(x)
-1 Cancer(x)
"""
TAGGER = """
//! train method=margin
label = {Name, Other}
hidden tag(token, label!)
tag(i, +l)
capital(i) => tag(i, +l)
"""
WORDS = [["see", "Ann"], ["Bob", "ran", "off"], ["ask", "Cy", "now"]]
TAGS = [{"tag": [(n, "Name" if w.istitle() else "Other") for n, w in enumerate(s)]} for s in WORDS]


@mlnqa.predicate(types=["token"])
def capital(word):
    return word.istitle()


def tagger(**options):
    return mlnqa.Model(TAGGER, predicates=[capital], objects="token", **options)


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def test_model_accepts_custom_objects():
    model = tagger().fit(WORDS, TAGS)
    first, empty = model.predict([["met", "Zoe"], []])
    assert first.atoms == {"tag": [(0, "Other"), (1, "Name")]}
    assert (first.optimal, empty.atoms) == (True, {"tag": []})
    probabilities = model.predict_proba([["Zoe"]])[0]["tag"]
    assert probabilities[0, "Name"] == pytest.approx(1 - probabilities[0, "Other"])
    assert probabilities[0, "Name"] > 0.5
    assert model.predict([["Zoe"]], [{"tag": [(0, "Other")]}])[0].atoms["tag"] == [(0, "Other")]
    assert model.evaluate(WORDS, TAGS, folds=3)["predicates"]["tag"]["f1"] == 1


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([{"tag": [(2, "Name")]}, {}, {}], "token 2, which does not exist"),
        ([{"tag": [(0,)]}, {}, {}], "takes 2 arguments"),
        ([["Other", "Name"], [], []], "must map hidden predicates"),
        (TAGS[:2], "labels for 2"),
        (None, "no labels"),
    ],
)
def test_fit_rejects_invalid_labels(labels, message):
    model = tagger()
    with pytest.raises(DataError, match=message):
        model.fit(WORDS, labels)
    assert not model.trained


def test_loaded_model_requires_its_predicates(tmp_path):
    model = tagger().fit(WORDS, TAGS)
    model.save(tmp_path / "m")
    with pytest.raises(ModelError, match="not supplied: capital"):
        mlnqa.Model.load(tmp_path / "m", objects="token").predict(WORDS)
    again = mlnqa.Model.load(tmp_path / "m", objects="token", predicates=[capital])
    assert again.predict_proba(WORDS) == model.predict_proba(WORDS)


def test_model_runs_only_used_predicates_and_requires_resources():
    @mlnqa.predicate(types=["token"], needs="names")
    def capital(word, *, batch):
        return word in batch.resources["names"]

    unused = mlnqa.predicate(name="unused", types=["token"], needs="more")(lambda word: 1 / 0)
    options = {"predicates": [capital, unused], "objects": "token"}
    with pytest.raises(ModelError, match="needs 'names'"):
        mlnqa.Model(TAGGER, **options).fit(WORDS, TAGS)
    model = mlnqa.Model(TAGGER, resources={"names": {"Ann", "Bob", "Cy"}}, **options)
    assert model.fit(WORDS, TAGS).predict([["Ann"]])[0].atoms["tag"] == [(0, "Name")]


def test_fit_state_survives_save_and_warm_start(tmp_path):
    @mlnqa.learned(load=set)
    def names(batch, labelled):
        return [words[n] for words, tags in labelled for n, tag in tags["tag"] if tag == "Name"]

    @mlnqa.predicate(types=["token"])
    def capital(word, *, batch):
        return word in batch.state(names)

    options = {"predicates": [capital], "objects": "token"}
    mlnqa.Model(TAGGER, **options).fit(WORDS, TAGS).save(tmp_path / "m")
    model = mlnqa.Model.load(tmp_path / "m", **options)
    assert model.predict([["Ann", "Zoe"]])[0].atoms["tag"] == [(0, "Name"), (1, "Other")]
    assert model.fit(WORDS[:1], TAGS[:1], warm_start=True).state.fitted.fit_states.states[
        "names"
    ] == [*("Ann", "Bob", "Cy")]
    assert model.fit(WORDS[:1], TAGS[:1]).state.fitted.fit_states.states["names"] == ["Ann"]


def test_tables_keep_their_constants_and_examples():
    smokes = pd.DataFrame(
        {"Truth": ["yes", "no", True], "who": ['a "b", c', 7, 7], "example": [1, 1, 2]}
    )
    model = mlnqa.Model(SMOKERS)
    best = model.predict({"Smokes": smokes})["Cancer"]
    assert best.to_dict("list") == {"example": [1, 2], "person": ['a "b", c', 7]}
    assert best.attrs["optimal"]
    probabilities = model.predict_proba({"Smokes": smokes})["Cancer"].set_index(
        ["example", "person"]
    )
    assert probabilities["probability"].to_dict() == pytest.approx(
        {(1, 'a "b", c'): sigmoid(1), (1, 7): sigmoid(-1), (2, 7): sigmoid(1)}
    )


def test_tables_train_and_integers_with_a_gap_are_the_same_constants():
    tables = {
        "Smokes": pd.DataFrame({"who": [1, 2, 3, 4], "truth": [1, 1, 0, 0]}),
        "Cancer": pd.DataFrame({"patient": [1.0, 2.0]}),
    }
    model = mlnqa.Model(SMOKERS.replace("2 S", "S").replace("-1 ", ""), method="margin").fit(tables)
    assert model.predict({"Smokes": tables["Smokes"]})["Cancer"]["person"].tolist() == [1, 2]
    assert model.evaluate(tables)["predicates"]["Cancer"]["f1"] == 1


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("Smoke", {"a": [1]}, "do not declare"),
        ("Friends", {"a": [1]}, "has the columns"),
        ("Smokes", {"a": ["x", None]}, "row 1 of Smokes has a missing value"),
        ("Smokes", {"a": [1], "truth": ["maybe"]}, "not true or false"),
        ("Smokes", {"a": [1, 1], "truth": [0, 1]}, "two different values"),
    ],
)
def test_model_rejects_invalid_tables(name, columns, message):
    with pytest.raises(DataError, match=message):
        mlnqa.Model(SMOKERS).predict({name: pd.DataFrame(columns)})


def test_predicates_are_called_on_the_constants_of_given_evidence():
    def Smokes(name):
        return name.startswith("S")

    friends = pd.DataFrame({"a": ["Sam", "Sue"], "b": ["Al", "Al"]})
    found = mlnqa.Model(SMOKERS, predicates=[Smokes]).predict({"Friends": friends})
    assert sorted(found["Cancer"]["person"]) == ["Sam", "Sue"]


def test_options_are_validated_and_read_from_train_directives():
    with pytest.raises(TypeError, match="epoch"):
        tagger(epoch=3)
    with pytest.raises(UsageError, match="time_limit must be a number"):
        tagger(time_limit=math.nan)
    texts = ["//! train epochs=3 l2=2", "//! train method=margin epochs=5"]
    training = tagger(l2=1).state.settings.build_training_options(texts)
    assert (training.method, training.epochs, training.l2) == ("margin", 3, 1)
    with pytest.raises(RuleError, match="epochs=many"):
        tagger().state.settings.build_training_options(["//! train epochs=many"])


def test_to_pgmpy_converts_one_example(tmp_path):
    inference = pytest.importorskip("pgmpy.inference")
    (path := tmp_path / "a.db").write_text("Smokes(Anna)\n!Smokes(Bob)\n")
    model = mlnqa.Model(SMOKERS + "0.5 Cancer(Anna) ^ Cancer(Bob)\n")
    factor = inference.VariableElimination(model.to_pgmpy(path)).query(["Cancer(Anna)"])
    worlds = [1 + math.exp(-1), math.exp(1) + math.exp(0.5)]  # summed over Bob
    assert factor.values / factor.values.sum() == pytest.approx([w / sum(worlds) for w in worlds])
    with pytest.raises(UsageError, match="the data has 2"):
        model.to_pgmpy([path, path])


def test_with_options_and_untrained_return_copies():
    data = {"Red": ["Apple"], "Ripe": ["Apple"]}
    model = mlnqa.Model("observed Red(item)\nhidden Ripe(item)\nRed(x) => Ripe(x)").fit(data)
    changed, blank = model.with_options(seed=7), model.untrained()
    assert (changed.get_params()["seed"], model.get_params()["seed"]) == (7, 0)
    assert changed.export() == model.export()
    assert (model.trained, blank.trained) == (True, False)
