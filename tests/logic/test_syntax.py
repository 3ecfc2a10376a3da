import pickle

from mlnqa.logic import syntax
from mlnqa.logic.syntax import Atom, Variable


def build_formula():
    first, second = (Atom("p", (Variable(name),)) for name in "xy")
    return syntax.implication(syntax.conjunction(second, first), syntax.exists(("y",), second))


def test_pickle_omits_cached_values():
    """A cached hash would be wrong in a worker process, whose string hashes differ."""
    formula = build_formula()
    assert hash(formula) == hash(build_formula())
    assert syntax.find_free_variables(formula) == ("y", "x")
    assert len(syntax.find_atoms(formula)) == 3
    assert pickle.dumps(formula) == pickle.dumps(build_formula())
    assert pickle.loads(pickle.dumps(formula)) == formula
