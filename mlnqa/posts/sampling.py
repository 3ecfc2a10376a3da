"""Random samples of a stream of threads."""

import heapq
import random
from collections.abc import Iterable

from mlnqa.posts.thread import Thread


def sample_threads(threads: Iterable[Thread], count: int, seed: int) -> list[Thread]:
    """Return `count` of `threads`, in order. With one `seed`, a larger sample has a smaller one."""
    generator = random.Random(seed)
    sample = heapq.nsmallest(count, enumerate(threads), key=lambda _: generator.random())
    return [thread for _, thread in sorted(sample, key=lambda entry: entry[0])]
