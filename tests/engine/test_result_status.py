"""A result claims no more than was shown, and does not depend on the rest of its batch."""

import csv
import io

import pytest

import mlnqa
from mlnqa.model.listing import PredictionWriter
from tests.engine.networks import solve_text


@pytest.mark.parametrize("solver", ["auto", "cpsat"])
@pytest.mark.parametrize("exponent", [3, 9, 10, 12, 15, 18])
@pytest.mark.parametrize(("cheap", "costly"), ["AB", "BA"])
def test_optimal_is_never_claimed_for_rounded_objective(solver, exponent, cheap, costly):
    rules = f"""
    hidden A(t)
    hidden B(t)
    t = {{X}}
    1e{exponent} A(x) v B(x)
    -0.006 {costly}(x)
    -0.001 {cheap}(x)
    """
    solution, atoms = solve_text(rules, solver=solver)
    assert solution.optimal[0] or exponent > 10
    assert atoms == {f"{cheap}(X)"} or solution.gap[0] >= 0.005


def test_unconverged_marginals_are_flagged_in_every_output(tmp_path):
    path = tmp_path / "people.db"
    path.write_text("".join(f"R({i}, {j})\n" for i in range(40) for j in range(i) if i * j % 3))
    rules = "observed R(t, t)\nhidden S(t)\n0.1 R(x, y) => (S(x) <=> !S(y))"
    model = mlnqa.Model(rules, inference="sampling", samples=8)
    with pytest.warns(mlnqa.MlnqaWarning, match="not converged|not proved"):
        probabilities = model.predict_proba(path)
        prediction = model.predict(path, marginals=True)
        rows = list(csv.reader(io.StringIO(PredictionWriter("csv", True).render(prediction))))
    assert not probabilities.converged and not probabilities.exact
    assert "not converged" in repr(probabilities)
    assert {row[-1] for row in rows} == {"0"}


@pytest.mark.parametrize(
    "rules",
    [
        "hidden M(person, person!)\n-0.7 M(x, y)\n-0.5 M(x, y) <=> M(x, x)",
        "hidden M(person, person)\n1 EXIST y M(x, y)\n-0.5 M(x, y) ^ x != y v M(x, x)",
    ],
)
def test_tied_map_state_does_not_depend_on_batch(tmp_path, rules):
    paths = []
    for index, people in enumerate(["A, B, Ed", "A, B, Di", "1, 2, 3", "Ed, B, A", "A, B, C, D"]):
        paths.append(tmp_path / f"{index}.db")
        paths[-1].write_text(f"person = {{{people}}}")
    model = mlnqa.Model(rules)
    assert model.predict(paths) == [model.predict(path) for path in paths]
