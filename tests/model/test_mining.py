"""Structure learning, and the ranking metrics of knowledge-graph completion."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import optimize

import mlnqa
from mlnqa.cli import commands
from mlnqa.errors import DataError, MlnqaError
from mlnqa.ground.database import Database
from mlnqa.logic import format_atom
from mlnqa.mining.clauses import convert_to_clause
from mlnqa.mining.sample import AtomSample
from mlnqa.mining.search import PRIOR_PRECISION, ClauseSearch
from mlnqa.model.ranking import compute_filtered_ranks

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "employees"
SCHEMA = """
observed Follows(user, user)
observed Member(user, club)
observed Hosts(club, event)
observed Noise(user, event)
observed Plan(user, plan)
hidden Attends(user, event)
"""
PLAN = 'free" // */\n9 Attends(x, y)'
PATH_RULE = "Member(x, z) ^ Hosts(z, y) => Attends(x, y)"


def write_facts(path, **tensors):
    lines = [
        format_atom(name, list(map(str, index)))
        for name, tensor in tensors.items()
        for index in np.argwhere(tensor)
    ]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def parse(text):
    return mlnqa.Model(text + "\n").state.program


def get_mined_weights(text):
    return {
        convert_to_clause(rule.formula).compute_key(): rule.weight for rule in parse(text).rules
    }


def compute_key(schema, rule):
    return convert_to_clause(parse(f"{schema}\n{rule}").rules[0].formula).compute_key()


@pytest.fixture
def planted_data(tmp_path):
    """Sample Attends exactly: bias -2, PATH_RULE with weight 2.5, and -2 for users on PLAN."""
    generator = np.random.default_rng(0)
    member, hosts = generator.random((120, 10)) < 0.15, generator.random((10, 25)) < 0.2
    on_plan = generator.random(120) < 0.4
    logits = -2 + 2.5 * (member.astype(int) @ hosts) - 2 * on_plan[:, None]
    path = write_facts(
        tmp_path / "train.db",
        Member=member,
        Hosts=hosts,
        Follows=generator.random((120, 120)) < 0.02,
        Noise=generator.random((120, 25)) < 0.2,
        Attends=generator.logistic(size=logits.shape) < logits,
    )
    with path.open("a", encoding="utf-8") as file:
        for user, is_on_plan in enumerate(on_plan):
            plan = PLAN if is_on_plan else f"Plan{user % 3}"
            file.write(f"{format_atom('Plan', [str(user), plan])}\n")
    return path


def test_recovers_planted_rules_and_quotes_constants(planted_data):
    text = mlnqa.mine_rules(planted_data, SCHEMA)
    weights = get_mined_weights(text)
    expected = {
        "Attends(x, y)": -2,
        PATH_RULE: 2.5,
        f"Plan(x, {json.dumps(PLAN)}) => !Attends(x, y)": 2,
    }
    assert weights == pytest.approx(
        {compute_key(SCHEMA, rule): weight for rule, weight in expected.items()}, abs=0.4
    )
    assert text == mlnqa.mine_rules(planted_data, SCHEMA)


def test_recovers_planted_collective_rule(tmp_path):
    generator = np.random.default_rng(0)
    links = np.triu(generator.random((2000, 2000)) < 0.0015, 1)
    state = np.zeros(2000, bool)
    neighbors = [(np.flatnonzero(links[:, i]), np.flatnonzero(links[i])) for i in range(2000)]
    for _, index in product(range(15), range(2000)):  # Gibbs sampling
        sources, targets = neighbors[index]
        logit = 1.2 * (state[sources].sum() - (~state[targets]).sum()) - 0.2
        state[index] = generator.logistic() < logit
    schema = "observed Link(node, node)\nhidden Active(node)\n"
    path = write_facts(tmp_path / "train.db", Link=links, Active=state)
    weights = get_mined_weights(mlnqa.mine_rules(path, schema))
    key = compute_key(schema, "Link(x, y) ^ Active(x) => Active(y)")
    assert weights[key] == pytest.approx(1.2, abs=0.3)


def test_recovers_planted_existential_rule(tmp_path):
    generator = np.random.default_rng(0)
    member, hosts = generator.random((120, 10)) < 0.3, generator.random((10, 25)) < 0.3
    is_linked = member @ hosts
    attends = generator.logistic(size=is_linked.shape) < -2 + 3 * is_linked
    path = write_facts(tmp_path / "train.db", Member=member, Hosts=hosts, Attends=attends)
    text = mlnqa.mine_rules(path, SCHEMA)
    key = compute_key(SCHEMA, "(EXIST c Member(u, c) ^ Hosts(c, e)) => Attends(u, e)")
    assert get_mined_weights(text)[key] == pytest.approx(3, abs=0.4)
    assert f"support {(attends & is_linked).sum()} of {is_linked.sum()}\n" in text
    assert mlnqa.mine_rules(path, text).count("EXIST") == 1


def test_recovers_at_most_one_rule(tmp_path):
    generator = np.random.default_rng(0)
    attends = generator.integers(10, size=(100, 1)) == np.arange(10)
    path = write_facts(tmp_path / "train.db", Attends=attends, Plan=np.ones((100, 1)))
    weights = get_mined_weights(mlnqa.mine_rules(path, SCHEMA))
    assert weights[compute_key(SCHEMA, "Attends(u, e) => !Attends(u, f)")] > 1


def test_data_frames_match_evidence_file(planted_data):
    rows = {}
    for line in planted_data.read_text(encoding="utf-8").splitlines():
        name, arguments = line.removesuffix(")").split("(", 1)
        first, second = arguments.split(", ", 1)
        rows.setdefault(name, []).append((first, PLAN if second[0] == '"' else second))
    frames = {name: pd.DataFrame(own) for name, own in rows.items()}
    expected = get_mined_weights(mlnqa.mine_rules(planted_data, SCHEMA))
    assert get_mined_weights(mlnqa.mine_rules(frames, SCHEMA)) == pytest.approx(expected, abs=0.05)


def test_command_query_declares_hidden_predicates(tmp_path, planted_data):
    schema = tmp_path / "schema.mln"
    schema.write_text(SCHEMA.replace("observed ", "").replace("hidden ", ""))
    arguments = ["mine", str(planted_data), "--rules", str(schema), "--query", "Attends"]
    text = CliRunner().invoke(commands, arguments, catch_exceptions=False).stdout
    assert [declaration.name for declaration in parse(text).hidden] == ["Attends"]
    assert get_mined_weights(text) == get_mined_weights(mlnqa.mine_rules(planted_data, SCHEMA))


def test_keeps_given_rules_without_duplicating_them(planted_data):
    given = "Hosts(c, e) ^ Member(u, c) => Attends(u, e)"
    text = mlnqa.mine_rules(planted_data, f"{SCHEMA}{given}\nfixed 0.1 Noise(u, e) ^ Attends(u, e)")
    rules = parse(text).rules
    assert rules[0].text == given and rules[0].weight == pytest.approx(2.5, abs=0.4)
    assert rules[1].fixed and rules[1].weight == 0.1
    assert text.count("Hosts(") == 2  # the declaration and the given rule
    assert "=> !Attends(x, y)  // support" in text


def test_selects_one_of_equivalent_rules(planted_data):
    lines = planted_data.read_text(encoding="utf-8").splitlines(keepends=True)
    planted_data.write_text("".join(line for line in lines if ", Plan" not in line), "utf-8")
    assert mlnqa.mine_rules(planted_data, SCHEMA).count("=> !Attends") == 1


def test_max_rules_limits_mined_rules(planted_data):
    assert len(parse(mlnqa.mine_rules(planted_data, SCHEMA, max_rules=1)).rules) == 2


def test_mines_classes_of_mutex_argument(tmp_path):
    schema = "observed Word(page, word)\nhidden Topic(page, topic!)\n"
    lines = [f"Word({i}, W{i % 3})\nTopic({i}, T{i % 3})\n" for i in range(90)]
    (tmp_path / "train.db").write_text("".join(lines))
    (tmp_path / "test.db").write_text("Word(A, W0)\nWord(B, W1)\nWord(C, W2)\n")
    model = mlnqa.Model(mlnqa.mine_rules(tmp_path / "train.db", schema))
    expected = [("A", "T0"), ("B", "T1"), ("C", "T2")]
    assert sorted(model.predict(tmp_path / "test.db").atoms["Topic"]) == expected


@pytest.mark.parametrize("where", ["", " where a != b"])
@pytest.mark.parametrize(
    "rule",
    [
        "R(x, z) ^ R(z, y) => R(x, y)",
        "R(x, z) ^ R(y, z) => !R(x, y)",
        "R(x, z) ^ S(y, z) => R(y, x)",
        "R(x, z) => !R(x, y)",
        "!R(x, x)",
    ],
)
def test_features_match_enumeration(tmp_path, rule, where):
    generator = np.random.default_rng(1)
    exists = ~np.eye(4, dtype=bool) if where else np.ones((4, 4), bool)
    world = {"R": exists & (generator.random((4, 4)) < 0.5), "S": generator.random((4, 4)) < 0.5}
    model = mlnqa.Model(f"t = {{0,...,3}}\nhidden R(a: t, b: t){where}\nobserved S(t, t)\n{rule}\n")
    task = model._build_task(write_facts(tmp_path / "world.db", **world), training=True)
    clause = convert_to_clause(task.program.rules[0].formula)
    names = sorted({term.name for atom, _ in clause.literals for term in atom.arguments})

    def count_violations(index, value):
        state = {**world, "R": world["R"].copy()}
        state["R"][index] = value
        total = 0
        for values in product(range(4), repeat=len(names)):
            ground = [
                (atom.predicate, tuple(values[names.index(t.name)] for t in atom.arguments), truth)
                for atom, truth in clause.literals
            ]
            total += all(state[p][i] == v and (p == "S" or exists[i]) for p, i, v in ground)
        return total

    sample = AtomSample(Database(task.program, task.evidence), seed=0)
    feature = sample.compute_feature(clause).toarray().ravel()
    rows = sample.database.relation("#sample R").rows
    assert len(rows) == exists.sum()
    for _, *codes, row_id in rows:
        index = tuple(int(task.evidence.symbols.names[code]) for code in codes)
        assert feature[row_id] == count_violations(index, False) - count_violations(index, True)


def fit_pseudolikelihood(states, bodies):
    """Return the weights of `body => C` for `bodies`, which are column indices of `states`."""

    def compute_loss(weights):
        def compute_scores(rows):
            violations = rows[:, bodies] & ~rows[:, 2:]
            return rows @ weights[:3] - violations @ weights[3:]

        flips = (compute_scores(states ^ mask) for mask in np.eye(3, dtype=bool))
        loss = sum(np.logaddexp(0, scores - compute_scores(states)).sum() for scores in flips)
        return (
            loss
            + (0.01 * weights[:3] @ weights[:3] + PRIOR_PRECISION * weights[3:] @ weights[3:]) / 2
        )

    bounds = [(None, 0)] * 3 + [(0, None)] * len(bodies)
    return optimize.minimize(compute_loss, np.zeros(len(bounds)), bounds=bounds).x[3:]


@pytest.mark.parametrize("max_rules", [1, 2])
def test_all_hidden_schema_averages_weights_of_folds(tmp_path, monkeypatch, max_rules):
    generator = np.random.default_rng(0)
    first, second = generator.random((2, 200)) < 0.2
    head = generator.logistic(size=200) < -3 + 2 * first + 2 * second
    states = np.column_stack([first, second, head])
    schema = f"item = {{{', '.join(map(str, range(200)))}}}\n"
    schema += "hidden A(item)\nhidden B(item)\nhidden C(item)\n"
    path = write_facts(tmp_path / "train.db", A=first, B=second, C=head)
    task = mlnqa.Model(schema)._build_task(path, training=True)
    search = ClauseSearch(AtomSample(Database(task.program, task.evidence), 0), [])
    rules = parse(f"{schema}A(x) => C(x)\nB(x) => C(x)").rules
    clauses = [convert_to_clause(rule.formula) for rule in rules]
    search.features |= {clause: search.sample.compute_feature(clause) for clause in clauses}
    fold_bodies = [[1], [0], [0, 1], [0]]

    def search_fold(fold_id, _):
        return dict.fromkeys([*search.pinned, *(clauses[k] for k in fold_bodies[fold_id])], 0.0)

    monkeypatch.setattr(search, "_search_fold", search_fold)
    expected = np.zeros(2)  # a fold that lacks a clause contributes 0
    for bodies in fold_bodies:
        expected[bodies] += fit_pseudolikelihood(states, bodies) / len(fold_bodies)
    weights = search.select_clauses(max_rules)
    assert list(weights) == [*search.pinned, *clauses[:max_rules]]  # those of the most folds
    assert list(weights.values())[3:] == pytest.approx(expected[:max_rules], abs=0.02)
    assert min(fit_pseudolikelihood(states, [0, 1]) - expected) > 0.2  # a joint refit would differ


def test_filtered_ranks_match_definition():
    generator = np.random.default_rng(0)
    rows = np.argwhere(generator.random((2, 6, 5)) < 0.8).astype(np.int32)
    is_true, scores = generator.random(len(rows)) < 0.3, generator.integers(4, size=len(rows)) / 4
    ranks = compute_filtered_ranks(rows, is_true, scores)
    for column, (position, index) in product((1, 2), enumerate(np.flatnonzero(is_true))):
        same_query = (rows[:, [0, column]] == rows[index, [0, column]]).all(axis=1)
        false_scores = scores[same_query & ~is_true]
        higher, tied = (false_scores > scores[index]).sum(), (false_scores == scores[index]).sum()
        assert ranks[column - 1, position] == 1 + higher + tied / 2


def test_ranking_filters_listed_and_unknown_atoms(tmp_path):
    (tmp_path / "known.db").write_text("R(A, B)\nt = {C, D}\n")
    (tmp_path / "truth.db").write_text("R(A, C)\n?R(A, D)\nR(A, Unseen)\n")
    model = mlnqa.Model("hidden R(s, t)\n-1 R(x, y)\n")
    ranking = model.evaluate(tmp_path / "known.db", truth=tmp_path / "truth.db")["ranking"]
    assert (ranking["mrr"], ranking["hits_at_10"], ranking["queries"]) == (0.5, 0.5, 4)


def test_command_completes_knowledge_graph(tmp_path):
    known, output = str(EXAMPLE / "known.db"), str(tmp_path / "mined.mln")
    runner = CliRunner()
    arguments = ["mine", known, "--rules", str(EXAMPLE / "schema.mln"), "-o", output]
    assert runner.invoke(commands, arguments, catch_exceptions=False).exit_code == 0
    arguments = ["evaluate", known, "--rules", output, "--truth", str(EXAMPLE / "held-out.db")]
    result = runner.invoke(commands, [*arguments, "--json"], catch_exceptions=False)
    scores = json.loads(result.stdout)
    assert scores["ranking"]["mrr"] > 0.8 and scores["predicates"]["LivesIn"]["f1"] > 0.8
    assert all(own["log_likelihood"] > -0.3 for own in scores["predicates"].values())


def test_command_does_not_overwrite_schema(tmp_path, planted_data):
    schema = tmp_path / "schema.mln"
    schema.write_text(SCHEMA)
    arguments = ["mine", str(planted_data), "--rules", str(schema), "-o", str(schema)]
    assert isinstance(CliRunner().invoke(commands, arguments).exception, MlnqaError)
    assert schema.read_text() == SCHEMA


def test_rejects_data_without_true_atoms(tmp_path):
    (tmp_path / "train.db").write_text("Noise(A, B)\n")
    with pytest.raises(DataError, match="no true atom of Attends"):
        mlnqa.mine_rules(tmp_path / "train.db", SCHEMA)
