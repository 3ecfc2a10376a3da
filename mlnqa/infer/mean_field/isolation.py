"""Splitting a batch so that an example too large to ground goes to mean field alone."""

from collections.abc import Iterator

import numpy as np

from mlnqa.infer.mean_field.selection import requires_mean_field
from mlnqa.logic.evidence import Evidence
from mlnqa.logic.syntax import Program
from mlnqa.logic.weights import Weights
from mlnqa.utils.arrays import BoolArray, IntArray


def isolate_large_examples(
    program: Program, evidence: Evidence, weights: Weights, masks: list[BoolArray]
) -> list[BoolArray]:
    """Refine the partition `masks`, giving each example that requires mean field its own mask."""
    examples = np.arange(len(evidence.examples))

    def iter_large_examples(indices: IntArray) -> Iterator[int]:
        is_whole = len(indices) == len(examples)
        part = evidence if is_whole else evidence.select(np.isin(examples, indices))
        if not requires_mean_field(program, part, weights, ()):
            return
        if len(indices) == 1:
            yield int(indices[0])
        else:
            for half in np.array_split(indices, 2):
                yield from iter_large_examples(half)

    refined = []
    for mask in masks:
        large = list(iter_large_examples(examples[mask])) if mask.sum() > 1 else []
        refined += [mask & ~np.isin(examples, large), *(examples == index for index in large)]
    return [mask for mask in refined if mask.any()] or masks
