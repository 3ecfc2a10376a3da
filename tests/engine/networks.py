"""Small rule files and evidence, written out or drawn at random."""

import itertools
import random

import numpy as np

from mlnqa.infer.pipeline import SolverOptions, solve_map
from mlnqa.logic import Source, parse, parse_evidence
from mlnqa.logic.evidence import Evidence, Facts
from mlnqa.logic.weights import RuleWeights, Weights
from tests.engine.oracle import get_true_atoms

OBSERVED = {"node": "n", "red": "n", "edge": "nn", "word": "nw", "likes": "l"}
HIDDEN = [
    ("on", "n", "hidden on(num)"),
    ("up", "n", "hidden up(i: num) where red(i) v EXIST j edge(i, j)"),
    ("link", "nn", "hidden link(i: num, j: num) where i < j"),
    ("pair", "nnl", "hidden pair(i: num, j: num, label?) where i < j"),
    ("tag", "ln", "hidden tag(label!, num)"),
    ("mark", "nl", "hidden mark(num, label)"),
    ("best", "n", "hidden best(num?)"),
    ("next", "nn", "hidden next(i: num, j: num!) where i != j"),
]
ATOMS = {"on": 3, "up": 3, "link": 3, "pair": 6, "tag": 6, "mark": 6, "best": 3, "next": 6}
HEADER = """
label = {A, B}
observed node(num)
observed red(num)
observed edge(num, num)
observed word(num, text)
observed likes(label)
observed size(num): real
"""


def parse_problem(rules, facts=""):
    program = parse(Source.from_text(rules))
    return program, parse_evidence(facts, program)


def parse_weighted_problem(rules, facts=""):
    """With the weights that the rules give."""
    return *parse_problem(rules, facts), Weights()


def solve_text(rules, facts="", **search):
    """The solution, and its true atoms as text."""
    program, evidence, weights = parse_weighted_problem(rules, facts)
    solution = solve_map(program, evidence, weights, SolverOptions(**search))
    atoms = get_true_atoms(program, evidence, solution)
    return solution, {f"{name}({', '.join(arguments)})" for name, arguments in atoms}


class RandomCase:
    """A rule file that uses every construct, with evidence for two examples."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.hidden, atoms = [], 0
        for entry in self.random.sample(HIDDEN, self.random.randint(1, 4)):
            if atoms + ATOMS[entry[0]] <= 13:
                self.hidden.append(entry)
                atoms += ATOMS[entry[0]]
        lines = [line for *_, line in self.hidden]
        lines += [self.draw_rule() for _ in range(self.random.randint(2, 7))]
        self.text = HEADER + "\n".join(lines)
        self.program = parse(Source.from_text(self.text))
        self.evidence = self.draw_evidence()
        self.weights = self.draw_weights()

    def draw_term(self, kind, scope):
        if self.random.random() < 0.12:
            return self.random.choice({"n": "12", "l": "AB", "w": "XY"}[kind])
        name = self.random.choice(scope[kind])
        self.used.add(name)
        return name

    def draw_atom(self, scope):
        name, kinds = self.random.choice([*OBSERVED.items()])
        if self.random.random() < 0.7:
            name, kinds, _ = self.random.choice(self.hidden)
        return f"{name}({', '.join(self.draw_term(kind, scope) for kind in kinds)})"

    def draw_literal(self, scope):
        """Some come with a comparison, which may hold of nothing."""
        text = "!" * (self.random.random() < 0.35) + self.draw_atom(scope)
        known = sorted(self.used & {*scope["n"]})
        if not known or self.random.random() > 0.2:
            return text
        left, right = self.random.choices(known, k=2)
        right = self.random.choice(["1", "7", f"{right} + 1", f"{right} - 5", f"2 * {right}"])
        test = f"{left} {self.random.choice(['=', '=', '!=', '<'])} {right}"
        return f"({test} {self.random.choice(['^', '=>', 'v'])} {text})"

    def draw_formula(self, depth, scope):
        draw = self.random.random()
        if depth == 0 or draw < 0.15:
            return self.draw_literal(scope)
        if draw < 0.75:
            connective = self.random.choice(["^", "v", "v", "=>", "=>", "<=>"])
            left = self.draw_formula(depth - 1, scope)
            return f"({left} {connective} {self.draw_formula(depth - 1, scope)})"
        kind, name = self.random.choice("nnl"), f"q{depth}"
        inner = {**scope, kind: [*scope[kind], name, name]}
        self.used.discard(name)
        body = self.draw_formula(depth - 1, inner)
        quantifier = self.random.choice(["EXIST", "FORALL", "ATMOST 1", "ATLEAST 2", "EXACTLY 1"])
        bound = name in self.used
        self.used.discard(name)
        return f"({quantifier} {name} {body})" if bound else body

    def draw_rule(self):
        self.used = set()
        scope = {"n": list("ijk"[: self.random.randint(1, 3)]), "l": ["a", "b"], "w": ["w"]}
        text = self.draw_formula(self.random.randint(0, 3), scope)
        for left, right in itertools.pairwise(sorted(self.used)):
            if {left, right} in ({"a", "b"}, {"i", "j"}, {"j", "k"}) and self.random.random() < 0.4:
                test = self.random.choice(["<", "!=", "=", "= 1 +" if left > "b" else ">="])
                text = f"({left} {test} {right} {self.random.choice(['^', '=>', 'v'])} {text})"
        if self.random.random() < 0.25:
            return f"{text}."
        for name in sorted(self.used):
            if self.random.random() < 0.3:
                text = text.replace(f"({name})", f"(+{name})").replace(f", {name})", f", +{name})")
        if "i" in self.used and self.random.random() < 0.2:
            text = f"size(i) * ({text})"
        return f"{self.random.gauss(0, 1.5):.3f} {text}"

    def draw_evidence(self):
        evidence = Evidence(["first", "second"])
        listed = {name: [] for name in self.program.predicates}
        shares = {self.random.choice([*OBSERVED, "size"]): 0.0, "node": 1.0}
        for example, numbers in enumerate(("012", self.random.choice(["012", "12"]))):
            domains = {"n": numbers, "l": "AB", "w": "XYZ"}
            for name, kinds in [*OBSERVED.items(), ("size", "n"), *(h[:2] for h in self.hidden)]:
                for arguments in itertools.product(*(domains[kind] for kind in kinds)):
                    value, share = 1.0, shares.get(name, 0.6)
                    if self.program.predicates[name].hidden:
                        inside = name in ("on", "tag", "mark", "best")
                        value, share = float(inside and self.random.random() < 0.5), 0.08
                    if self.random.random() < share:
                        value = self.random.gauss(0, 1) if name == "size" else value
                        listed[name].append(([example, *evidence.symbols.encode(arguments)], value))
        for name, facts in listed.items():
            if facts:
                rows, values = zip(*facts, strict=True)
                evidence.facts[name] = Facts(np.array(rows, np.int32), np.array(values))
        return evidence

    def draw_weights(self):
        weights = Weights()
        domains = {"num": "012", "label": "AB", "text": "XY"}
        for number, rule in enumerate(self.program.rules):
            if rule.plus:
                keys = list(itertools.product(*(domains[rule.types[v]] for v in rule.plus)))
                rows = np.array([weights.symbols.encode(key) for key in keys])
                values = np.array([self.random.gauss(0, 1.5) for _ in keys])
                weights.rules[number] = RuleWeights(rows, values)
        return weights
