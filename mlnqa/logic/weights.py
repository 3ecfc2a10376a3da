"""Learned weights, keyed by rule and by the names of constants."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from mlnqa.logic.evidence import Symbols
from mlnqa.utils.arrays import FloatArray


@dataclass(frozen=True)
class RuleWeights:
    keys: NDArray[np.int32]  # one row per weight: the symbol code of each + variable
    values: FloatArray


@dataclass
class Weights:
    """Learned weights by rule index.

    A rule without an entry uses the weight in its rule file; a missing key has weight 0.
    """

    symbols: Symbols = field(default_factory=Symbols)
    rules: dict[int, RuleWeights] = field(default_factory=dict)  # by index into Program.rules
    # Constants that only hidden predicates supplied in training, such as class names, by type.
    constants: dict[str, tuple[str, ...]] = field(default_factory=dict)
    scale: float = 1.0  # the fitted multiplier that perceptron or margin weights include
    # The learner that just fitted these weights, and whether it converged. Not stored.
    learner: str = ""
    converged: bool | None = None  # None: the learner has no convergence test

    def items(self) -> Iterator[tuple[int, tuple[str, ...], float]]:
        """Yield `(rule_index, constants, weight)` for every weight."""
        for index, weights in self.rules.items():
            for key, value in zip(weights.keys.tolist(), weights.values.tolist(), strict=True):
                yield index, tuple(self.symbols.names[code] for code in key), value
