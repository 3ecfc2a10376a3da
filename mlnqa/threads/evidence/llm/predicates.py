"""The evidence of the `llm` rules. `ThreadAdapter` makes the requests before these run."""

from collections.abc import Container
from itertools import combinations

import numpy as np

from mlnqa.llm.settings import REQUIRED_RESOURCES
from mlnqa.logic.syntax import Program
from mlnqa.predicates.batch import Atoms, Batch, Names
from mlnqa.predicates.decorator import predicate
from mlnqa.predicates.loader import list_observed_predicates
from mlnqa.threads.evidence.pair_grid import get_pair_grid
from mlnqa.threads.evidence.score_atoms import build_reply_atoms
from mlnqa.threads.llm_evidence import Answer, get_answer, get_point_pairs
from mlnqa.threads.point_sets import derive_relation, has_conflict
from mlnqa.threads.schema import SIDES
from mlnqa.threads.training_labels import STANCE_VALUES

FEATURE_VERSION = 1


def _read_answers(batch: Batch) -> list[list[Answer | None]]:
    return [[get_answer(thread, reply) for reply in thread.replies] for thread in batch.examples]


@predicate(batch=True, types=("post",), real=True, needs=REQUIRED_RESOURCES)
def llmanswer(batch: Batch) -> Atoms:
    """1 if the language model takes the reply for an answer, and otherwise -1."""
    values = [1.0 if answer else -1.0 for each in batch.shared(_read_answers) for answer in each]
    return build_reply_atoms(batch, np.array(values))


@predicate(batch=True, types=("post", "side"), needs=REQUIRED_RESOURCES)
def llmstance(batch: Batch) -> Atoms:
    """The reply's side according to the language model; `Neither` for a non-answer."""
    stances = [a.stance if a else 0 for each in batch.shared(_read_answers) for a in each]
    codes = np.array([STANCE_VALUES.index(stance) for stance in stances], np.intp)
    return Atoms(np.flatnonzero(get_pair_grid(batch).reply), Names(codes, SIDES))


@predicate(batch=True, types=("post", "post", "label"), needs=REQUIRED_RESOURCES)
def llmrelation(batch: Batch) -> Atoms:
    """The label that follows from the two replies' points; `Unrelated` if either has none."""
    labels = []
    for thread, answers in zip(batch.examples, batch.shared(_read_answers), strict=True):
        conflicts, builds_on = (get_point_pairs(thread, n) for n in ("conflicts", "builds_on"))
        points = [
            {point for point, _, _ in answer.points} if answer else set() for answer in answers
        ]
        for first, second in combinations(points, 2):
            # A point that both replies make is no disagreement between them.
            if has_conflict(first - second, second - first, conflicts):
                labels.append("contradiction")
            else:
                labels.append(derive_relation(first, second, builds_on=builds_on))
    grid = get_pair_grid(batch)
    names = [label.capitalize() for label in labels]
    return Atoms(grid.row[grid.forward], grid.column[grid.forward], names)


def uses_llm_evidence(program: Program, user_predicates: Container[str]) -> bool:
    names = {each.name for each in (llmanswer, llmstance, llmrelation)}
    return any(n in names and n not in user_predicates for n in list_observed_predicates(program))
