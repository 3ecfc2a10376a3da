"""A seeded family of networks whose marginals have closed forms, computed without the engine."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, softmax

from mlnqa.utils.arrays import FloatArray


class Network(NamedTuple):
    rules: str
    expected: dict[tuple[str, ...], float]  # the probability of each atom of the predicate S


def _declare_type(name: str, prefix: str, count: int) -> str:
    return f"{name} = {{{', '.join(f'{prefix}{index}' for index in range(count))}}}\n"


def _expand_product(weights: FloatArray) -> FloatArray:
    """Return the coefficients of the product of `1 + row @ z` over the rows of `weights`."""
    coefficients = np.zeros((len(weights) + 1,) * weights.shape[1])
    coefficients.flat[0] = 1.0
    for row in weights:
        coefficients = coefficients + sum(
            weight * np.roll(coefficients, 1, axis) for axis, weight in enumerate(row)
        )
    return coefficients


def _sum_over_counts(fields: FloatArray, score: Callable[..., FloatArray]) -> FloatArray:
    """Return the probability of each state but the last, whose field is 0, for each object.

    `score` takes the count of each of those states.
    """
    counts = np.indices((len(fields),) * fields.shape[1])
    units = np.eye(fields.shape[1] + 1, fields.shape[1], dtype=int)
    scores = [score(*(c + u for c, u in zip(counts, unit, strict=True))) for unit in units]
    marginals = []
    for index, row in enumerate(fields):
        others = _expand_product(np.exp(np.delete(fields, index, axis=0)))
        totals = [logsumexp(own[others > 0] + np.log(others[others > 0])) for own in scores]
        marginals.append(softmax(np.append(row, 0.0) + totals)[:-1])
    return np.array(marginals)


def _build_binary_network(
    rule: str, score: Callable[[FloatArray], FloatArray], fields: FloatArray
) -> Network:
    fields = fields.round(6)
    rules = _declare_type("object", "P", len(fields)) + f"hidden S(object)\n{rule}\n"
    rules += "".join(f"{field:.6f} S(P{index})\n" for index, field in enumerate(fields))
    marginals = _sum_over_counts(fields[:, None], score)[:, 0]
    return Network(rules, {(f"P{index}",): value for index, value in enumerate(marginals)})


def _draw_fields(size: int, spread: float, generator: np.random.Generator) -> FloatArray:
    fields = generator.normal(0, spread, size)
    return fields - fields.mean()


def build_ferromagnet(size: int, spread: float, generator: np.random.Generator) -> Network:
    weight = round(generator.uniform(3, 12) / size, 6)
    fields = _draw_fields(size, spread, generator) + generator.uniform(-1, 1) / size
    return _build_binary_network(
        f"{weight} S(x) => S(y)", lambda count: -weight * count * (size - count), fields
    )


def build_third_order(size: int, spread: float, generator: np.random.Generator) -> Network:
    """A first-order transition: the field gives the two modes comparable probabilities."""
    weight = round(generator.uniform(15, 25) / size**2, 6)

    def score(count: FloatArray) -> FloatArray:
        return -weight * count**2 * (size - count)

    fields = _draw_fields(size, spread, generator)
    coefficients = np.log(_expand_product(np.exp(fields[:, None])))
    counts = np.arange(size + 1)
    offsets = np.linspace(-2, 2, 4001)
    mean_counts = softmax(coefficients + score(counts) + offsets[:, None] * counts, axis=1) @ counts
    offset = offsets[np.abs(mean_counts / size - generator.uniform(0.3, 0.7)).argmin()]
    return _build_binary_network(f"{weight:.6f} S(x) ^ S(y) => S(z)", score, fields + offset)


def build_weighted_forall(size: int, spread: float, generator: np.random.Generator) -> Network:
    """The single state that satisfies the rule has about half of the probability."""
    fields = _draw_fields(size, spread, generator) - 0.5
    weight = round(-np.log(expit(fields)).sum() + generator.uniform(-1, 1), 6)
    return _build_binary_network(
        f"{weight} FORALL x S(x)", lambda count: weight * (count == size), fields
    )


def build_potts_model(size: int, spread: float, generator: np.random.Generator) -> Network:
    weight = round(generator.uniform(1.4, 3) / size, 6)
    fields = np.column_stack([_draw_fields(size, spread, generator) for _ in range(2)])
    fields = (fields + generator.uniform(-1, 1, 2) / size).round(6)
    rules = _declare_type("object", "P", size) + _declare_type("label", "L", 3)
    rules += f"hidden S(object, label!)\n{weight} S(x, c) ^ S(y, c)\n"
    rules += "".join(f"{h:.6f} S(P{i}, L{k})\n" for (i, k), h in np.ndenumerate(fields))
    marginals = _sum_over_counts(fields, lambda a, b: weight * (a**2 + b**2 + (size - a - b) ** 2))
    marginals = np.column_stack([marginals, 1 - marginals.sum(axis=1)])
    return Network(rules, {(f"P{i}", f"L{k}"): p for (i, k), p in np.ndenumerate(marginals)})


def build_bijection(size: int, spread: float, generator: np.random.Generator) -> Network:
    """Fixed points earn a weight, which differs by object if `spread` is positive."""
    fields = (_draw_fields(size, spread, generator) + math.log(size) - 1).round(6)
    rules = _declare_type("object", "P", size)
    rules += "hidden S(object, object!)\nEXACTLY 1 x S(x, y).\n"
    rules += "".join(f"{field:.6f} S(P{index}, P{index})\n" for index, field in enumerate(fields))

    def compute_permanent(removed: list[int]) -> float:
        """Expand around the fixed points of the objects not in `removed`, which lose one row."""
        coefficients = np.poly(-np.expm1(np.delete(fields, removed)))
        return sum(c * math.factorial(size - 1 - k) for k, c in enumerate(coefficients))

    weights = np.diag(
        [math.exp(fields[index]) * compute_permanent([index]) for index in range(size)]
    )
    for first, second in itertools.combinations(range(size), 2):
        weights[first, second] = weights[second, first] = compute_permanent([first, second])
    weights /= weights.sum(axis=1, keepdims=True)
    return Network(rules, {(f"P{i}", f"P{j}"): p for (i, j), p in np.ndenumerate(weights)})


def build_two_clusters(size: int, spread: float, generator: np.random.Generator) -> Network:
    """Two groups either merge or stay apart; other partitions have less than 1e-6 in total."""
    half = size // 2
    cross_weights = generator.normal(0, spread / 10, (half, size - half))
    cross_weights += generator.uniform(-1, 1) / cross_weights.size - cross_weights.mean()
    cross_weights = cross_weights.round(6)
    rules = _declare_type("object", "P", size) + "hidden S(object, object)\n"
    rules += "S(x, x).\nS(x, y) => S(y, x).\nS(x, y) ^ S(y, z) => S(x, z).\n"
    rules += f"2 S(x, y) ^ x < P{half} ^ y < P{half}\n2 S(x, y) ^ x >= P{half} ^ y >= P{half}\n"
    if spread:
        rules += "".join(
            f"{w:.6f} S(P{i}, P{half + j})\n" for (i, j), w in np.ndenumerate(cross_weights)
        )
    else:
        rules += f"{cross_weights[0, 0]:.6f} S(x, y) ^ x < P{half} ^ y >= P{half}\n"
    merged = expit(cross_weights.sum())
    pairs = itertools.product(range(size), repeat=2)
    return Network(
        rules, {(f"P{i}", f"P{j}"): 1.0 if (i < half) == (j < half) else merged for i, j in pairs}
    )


FAMILIES = {
    "ferromagnet": build_ferromagnet,
    "potts": build_potts_model,
    "third-order": build_third_order,
    "weighted-forall": build_weighted_forall,
    "two-clusters": build_two_clusters,
    "bijection": build_bijection,
}


def build_network(family: str, size: int, spread: float, seed: int) -> Network:
    """`spread` is the standard deviation of the per-object fields."""
    return FAMILIES[family](size, spread, np.random.default_rng([seed, size]))
