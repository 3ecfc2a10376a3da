import numpy as np
import pytest

from mlnqa.threads.evidence.lexical.bag_of_words import (
    build_sparse_matrix,
    index_features,
    multiply_features,
)
from mlnqa.threads.evidence.lexical.hashing import search_sorted_keys

KEYS = np.array([0, 7, 2**31, 2**32 - 1], np.uint32)
ROW_COUNT = 9


def sample_entries(count):
    generator = np.random.default_rng(count)
    rows = generator.integers(ROW_COUNT - 1, size=count)
    return generator.choice(KEYS, count), rows, generator.random(count)


@pytest.mark.parametrize("count", [0, 1, 20, 500])
def test_index_features_keeps_the_first_value_of_each_key_and_row(count):
    keys, rows, values = sample_entries(count)
    expected = {}
    for key, row, value in zip(keys, rows, values, strict=True):
        expected.setdefault((row, key), value)
    features = index_features(keys, rows, values)
    entries = [((row, key), value) for row, key, value in zip(*features, strict=True)]
    assert entries == sorted(expected.items(), key=lambda entry: entry[0][0])


@pytest.mark.parametrize("count", [0, 20, 500])
@pytest.mark.parametrize("known", [KEYS[1:], KEYS[:3]])
def test_multiply_features_agrees_with_scipy(count, known):
    features = index_features(*sample_entries(count))
    weights = np.random.default_rng(0).normal(size=(len(known), 2))
    expected = build_sparse_matrix(features, ROW_COUNT, known) @ weights
    assert multiply_features(features, ROW_COUNT, known, weights) == pytest.approx(expected)


@pytest.mark.parametrize("count", [0, 1, 5000])
@pytest.mark.parametrize("key_limit", [2**13, 2**32])  # in one bucket, or in all
def test_search_sorted_keys_agrees_with_a_dictionary(count, key_limit):
    generator = np.random.default_rng(count)
    keys = np.append(generator.integers(key_limit, size=2 * count, dtype=np.uint32), KEYS)
    known = np.unique(keys[::2][: 2 * count])
    indices = {key: index for index, key in enumerate(known)}
    assert search_sorted_keys(known, keys).tolist() == [indices.get(key, -1) for key in keys]
