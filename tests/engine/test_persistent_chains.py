"""The expected feature counts of persistent chains match closed forms."""

import numpy as np
import pytest
from scipy.special import softmax

from mlnqa.ground import Grounder
from mlnqa.infer.base import Budget
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.deadline import Deadline
from mlnqa.infer.feature_counts import FeatureCounter
from mlnqa.infer.marginals.gibbs import GibbsEstimator
from tests.engine.networks import parse_weighted_problem

RULES = """
t = {A, B, C, D, E, F, G, H, I, J, K, L, M, N}
hidden S(t)
-0.3 S(x)
0.04 S(x) ^ S(y)
-1 ATLEAST 9 x S(x)
"""


def test_expected_counts_match_enumeration_before_and_after_clamping():
    program, evidence, weights = parse_weighted_problem(RULES)
    compiled = CompiledNetwork(Grounder(program, evidence).build_network(set()), weights)
    graph, potentials = compiled.graph, compiled.potentials
    budget = Budget(Deadline(), samples=20_000, initial_state=np.zeros(len(graph.size), np.int32))
    source = GibbsEstimator().create_expectation_source(graph, potentials, [0], budget)
    counter = FeatureCounter(compiled.network, graph)
    actual, expected = [], []
    for clamped_count in (0, 3):
        potentials.unary[graph.start[:clamped_count]] = -np.inf
        true_counts = np.bitwise_count(np.arange(2 ** (14 - clamped_count))) + float(clamped_count)
        features = np.array([true_counts, true_counts**2, true_counts >= 9])
        expected.append(features @ softmax(np.array([-0.3, 0.04, -1]) @ features))
        source.add_expected_counts(potentials, counter.buffer, 1.0, range(1))
        indices, values = counter.collect_counts()
        actual.append(values[np.argsort(indices)])
    # Counts have an arbitrary constant offset, which cancels in a difference.
    assert actual[1] - actual[0] == pytest.approx(expected[1] - expected[0], rel=0.1)
