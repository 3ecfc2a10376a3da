import warnings

import pytest
from sklearn.neural_network import MLPClassifier

import mlnqa
from mlnqa.utils.interrupts import propagate_interrupts
from tests.threads.samples import load_corpus


@pytest.fixture
def interrupted_mlp(monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(MLPClassifier, "_backprop", raise_interrupt)


@pytest.mark.filterwarnings("ignore")
def test_interrupt_stops_default_training(interrupted_mlp):
    model = mlnqa.Model("default")
    with pytest.raises(KeyboardInterrupt):
        model.fit(load_corpus("english")[:6])
    assert not model.trained


def test_interrupt_stops_training_of_user_classifier(interrupted_mlp):
    score = mlnqa.classifier_predicate("score", MLPClassifier(), lambda q, reply: [len(reply.text)])
    rules = '#include "thread"\nscore(j) * hasqarelation(q, j)\n'
    with pytest.raises(KeyboardInterrupt):
        mlnqa.Model(rules, predicates=[score]).fit(load_corpus("english")[:20])


def test_other_warnings_are_shown():
    with pytest.warns(UserWarning, match="other"), propagate_interrupts():
        warnings.warn("other", stacklevel=1)
