import numpy as np
import pytest

import mlnqa
from mlnqa.errors import ModelError
from mlnqa.logic.syntax import Declaration, Program
from mlnqa.predicates.batch import Batch, Items
from mlnqa.predicates.fit_steps import FitStateStore
from mlnqa.predicates.observation import create_empty_evidence, evaluate_predicates

SENTENCES = [["a", "Bb", "a"], [], ["Cc"]]


def facts(predicate, *types, real=False, **options):
    program = Program({predicate.name: Declaration(predicate.name, types, real=real)}, ())
    batch = Batch(SENTENCES, {"token": list}, program=program, **options)
    evidence = create_empty_evidence(batch, ["x", "y", "z"])
    evaluate_predicates([predicate], batch, evidence)
    table, names = evidence.facts[predicate.name], evidence.symbols.names
    found = {
        (row[0], *(names[code] for code in row[1:])): value
        for row, value in zip(table.rows.tolist(), table.values.tolist(), strict=True)
    }
    assert len(found) == len(table.rows)
    return found


def test_predicate_returns_bool():
    same = mlnqa.predicate(lambda a, b: a == b == "a")
    assert set(facts(same, "token", "token")) == {(0, i, j) for i in "02" for j in "02"}


def test_predicate_returns_float():
    longer = mlnqa.predicate(lambda a: (len(a) - 1) / 2)
    assert facts(longer, "token", real=True) == {(0, "1"): 0.5, (2, "0"): 0.5}


def test_predicate_string_result_adds_argument():
    letters = mlnqa.predicate(lambda a: list(a.lower()) if len(a) > 1 else None)
    assert facts(letters, "token", "letter") == {(0, "1", "b"): 1, (2, "0", "c"): 1}


def test_predicate_receives_example_on_request():
    length = mlnqa.predicate(lambda *, example: f"n{len(example)}")
    assert set(facts(length, "size")) == {(0, "n3"), (1, "n0"), (2, "n1")}


def test_batch_predicate_merges_duplicates():
    @mlnqa.predicate(batch=True)
    def shape(batch):
        return mlnqa.Atoms([3, 0, 3], mlnqa.Names(np.array([1, 0, 1]), "xy"), values=[1, 2, 3])

    assert facts(shape, "token", "shape", real=True) == {(0, "0", "x"): 2, (2, "0", "y"): 4}


def test_pair_index_matches_pairs():
    items = Items(SENTENCES + SENTENCES)
    earlier, later = items.pairs()
    assert (earlier.tolist(), later.tolist()) == ([0, 0, 1, 4, 4, 5], [1, 2, 2, 5, 6, 6])
    assert items.pair_index(earlier, later).tolist() == list(range(6))


@pytest.mark.parametrize(
    ("function", "types", "message"),
    [
        (lambda a: 0.5, ["token"], "not declared real-valued"),
        (lambda a: float("nan"), ["token"], "finite"),
        (lambda a: "x", ["token"], "asks for a bool"),
        (lambda a: True, ["token", "word"], "asks for strings"),
        (lambda a, b: True, ["token"], "takes 2 arguments"),
        (lambda a: True, ["word"], "no such objects"),
    ],
)
def test_predicate_rejects_result_of_wrong_type(function, types, message):
    with pytest.raises(ModelError, match=rf"test_predicates.py:\d+: .*{message}"):
        facts(mlnqa.predicate(function), *types)


def test_predicate_exception_keeps_type_and_traceback():
    with pytest.raises(ZeroDivisionError) as caught:
        facts(mlnqa.predicate(lambda a: 1 / 0), "token")
    assert caught.traceback[-1].name == "<lambda>"


def test_state_is_fitted_once_and_held_out_values_serve_the_training_set_alone():
    calls = []

    @mlnqa.learned
    def scale(batch, labelled):
        calls.append(labelled)
        return mlnqa.CrossFitted(np.float32(2), 3)

    @mlnqa.predicate
    def size(a, *, batch):
        return (batch.held_out(scale) or batch.state(scale)) * (a == "Cc")

    memory = FitStateStore()
    with pytest.raises(ModelError, match="has not learned"):
        facts(size, "token", real=True, memory=memory)
    assert facts(size, "token", real=True, memory=memory, labelled="labels") == {(2, "0"): 3}
    assert facts(size, "token", real=True, memory=memory) == {(2, "0"): 2}
    assert calls == ["labels"]


def test_fit_step_rejects_unserializable_state():
    with pytest.raises(ModelError, match="cannot store"):
        FitStateStore().store(mlnqa.learned(print), {"words": {"a"}})


def test_annotations_declare_a_predicate():
    def near(a: mlnqa.Post, b: "mlnqa.Post") -> float: ...  # noqa: UP037  # quotes must work too
    def words(a: mlnqa.Post) -> list[str] | None: ...
    def vague(a) -> bool: ...

    assert [mlnqa.predicate(f).declaration({"post"}) for f in (near, words, vague)] == [
        Declaration("near", ("post", "post"), real=True),
        Declaration("words", ("post", "words_value")),
        None,
    ]
