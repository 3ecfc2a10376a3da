"""Per-user features that predict future activity."""

import numpy as np

from mlnqa.links.activity import DAY, Activity
from mlnqa.utils.arrays import FloatArray

_MAX_CO_ANSWERERS = 30  # limits the influence of one large question
_TIME_BIN_COUNT = 32


def compute_activity_features(answers: Activity) -> dict[str, FloatArray]:
    """Return log-scale features by user. Every user must have a row in `answers`.

    `days` is elapsed time. `age` is the fraction of answers that are more recent, from 0 to 1, and
    so is independent of the site's size and answer rate.
    """
    user, time, user_count = answers.user, answers.time, len(answers.users)

    def sum_by_user(values: FloatArray) -> FloatArray:
        return np.bincount(user, values, user_count)

    days = (time[-1] - time) / DAY
    age = 1 - (np.searchsorted(time, time) + np.searchsorted(time, time, "right")) / 2 / len(time)
    first, last = np.zeros(user_count), np.ones(user_count)
    np.maximum.at(first, user, age)
    np.minimum.at(last, user, age)

    # Only answers with co-answerers create links.
    co_answerer_count = (
        np.minimum(np.bincount(answers.question)[answers.question] - 1, _MAX_CO_ANSWERERS) + 0.1
    )
    answer_weight = np.sqrt(co_answerer_count)
    answer_weight /= answer_weight.mean()
    features = {
        f"{span} days": np.log1p(sum_by_user(answer_weight * np.exp(-days / span)))
        for span in (7, 120)
    }
    features["overall"] = np.log1p(sum_by_user(answer_weight * np.exp(-age / 4)))
    features["latest"] = np.log1p(sum_by_user(np.exp(-16 * age)))

    # Normalize by the time since the user's first answer.
    exposure = (1 - np.exp(-4 * first)) / 4
    features["rate"] = np.log((sum_by_user(np.exp(-4 * age)) + 0.5) / (exposure + 0.02))

    active = np.zeros((_TIME_BIN_COUNT, user_count), bool)
    active[(age * _TIME_BIN_COUNT).astype(np.int8), user] = True
    features["regularity"] = np.log1p(
        sum(row * np.exp(-2 * i / _TIME_BIN_COUNT) for i, row in enumerate(active))
    )

    recent = np.exp(-2 * age)
    features["co-answerers"] = np.log(
        (sum_by_user(recent * co_answerer_count) / co_answerer_count.mean() + 3)
        / (sum_by_user(recent) + 3)
    )
    features["inactivity"] = last
    return features
