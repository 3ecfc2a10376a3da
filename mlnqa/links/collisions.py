"""Question ids that are reused in several categories."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mlnqa.errors import DataError
from mlnqa.links.activity import Activity
from mlnqa.posts.normalization import is_missing


def split_reused_ids(activity: Activity) -> Activity:
    """Give an id one question index for each of its categories, ignoring letter case.

    Categories that list identical answers under an id are tags of one question. A row without a
    category belongs to the only question with its id, or else raises DataError.
    """
    keys = ["" if is_missing(name) else name.casefold() for name in activity.categories]
    names, key_codes = np.unique(keys, return_inverse=True)
    category = key_codes.astype(np.int32)[activity.category]
    has_category = (names != "")[category]
    questions, categories = activity.question[has_category], category[has_category]
    any_category = np.zeros(len(activity.question_ids), categories.dtype)
    any_category[questions] = categories
    is_reused = np.isin(activity.question, questions[any_category[questions] != categories])
    if not is_reused.any():
        return activity
    if len(ambiguous := activity.question[is_reused & ~has_category]):
        raise DataError(
            f"the question id {activity.question_ids[ambiguous[0]]!r} occurs in several "
            "categories, and also in a row without a category",
            hint="fill in the category on every row",
        )
    rows = activity.take(is_reused)
    hashes = pd.util.hash_pandas_object(pd.DataFrame({"user": rows.user, "time": rows.time}), False)
    checksums = hashes.groupby([rows.question, category[is_reused]]).transform("sum")
    codes = checksums.groupby([rows.question, checksums]).ngroup().to_numpy()
    new_ids = activity.question_ids[rows.question[np.unique(codes, return_index=True)[1]]]
    question = activity.question.copy()
    question[is_reused] = len(activity.question_ids) + codes
    question_ids = np.concatenate([activity.question_ids, new_ids])
    return replace(activity, question=question, question_ids=question_ids)
