"""The converse of each relation label: the label of the pair with its replies swapped."""

from collections.abc import Sequence

SYMMETRIC = ("equivalence", "partial", "contradiction", "unrelated")
CONVERSE_LABELS = {"subsumption": "summary", "summary": "subsumption"}


def build_converse_labels(labels: Sequence[str]) -> tuple[list[str], list[int]]:
    """Return the classes of an ordered pair, and the index of each class's converse.

    The classes start with `labels`. A label without a known converse gets an additional class,
    so swapping a pair is valid for any label set.
    """
    classes = [label.casefold() for label in labels]
    converse_indices = list(range(len(classes)))
    for index, label in enumerate(classes[:]):
        if CONVERSE_LABELS.get(label) in classes:
            converse_indices[index] = classes.index(CONVERSE_LABELS[label])
        elif label not in SYMMETRIC:
            converse_indices[index] = len(classes)
            classes.append(f"{label} reversed")
            converse_indices.append(index)
    return classes, converse_indices
