"""The per-thread offset to the answer logits of `default`."""

from dataclasses import replace

import numpy as np
import pytest

from mlnqa import Model, Post
from mlnqa.threads.batch import build_batch
from mlnqa.threads.evidence.lexical import answer_prior, stack
from mlnqa.threads.evidence.targets import encode_answer_labels
from tests.accuracy.examples import build_thread

pytestmark = pytest.mark.filterwarnings("ignore::mlnqa.MlnqaWarning")

RULES = '#include "thread"\nfixed 1 answerscore(j) * hasqarelation(q, j)\n'
REMARK = "People have always been like that."


def build_forum_thread(index):
    return build_thread(
        f"Where can I buy a kettle in district {index}?",
        Post("Try the market.", is_answer=True),
        Post(REMARK, is_answer=False),
        Post("lol thanks!", is_answer=False),
    )


def build_debate_thread(index):
    texts = "It wastes money.", REMARK, "It protects children.", "It saves lives."
    return build_thread(f"Repeal law {index}", *(Post(text, is_answer=True) for text in texts))


def compute_logits(model, thread):
    return stack.get_answer_logits(build_batch([thread], memory=model.state.fitted.fit_states))


def test_classify_threads_requires_every_label_for_only_answers():
    threads = [
        build_thread("q", *(Post("text", is_answer=label) for label in labels))
        for labels in ([True, True], [True, None], [None, False], [])
    ]
    masks = answer_prior.classify_threads(build_batch(threads), encode_answer_labels(threads))
    assert np.array(masks).T.tolist() == [[1, 0], [0, 0], [0, 1], [0, 0]]


def test_offset_applies_to_debates_after_save_and_warm_start(monkeypatch, tmp_path):
    monkeypatch.setattr(answer_prior, "MIN_THREAD_COUNT", 20)
    threads = [*map(build_forum_thread, range(30)), *map(build_debate_thread, range(90))]
    Model(RULES).fit([replace(t, id=str(k)) for k, t in enumerate(threads)]).save(tmp_path / "m")
    model, forum, debate = Model.load(tmp_path / "m"), threads[0], threads[-1]

    def compute_mean_offset(thread):
        with monkeypatch.context() as patch:
            patch.setattr(answer_prior, "MAX_OFFSET", 0)
            reply_logits = compute_logits(model, thread)
        return np.mean(compute_logits(model, thread) - reply_logits)

    for _ in range(2):
        assert (compute_logits(model, forum) > 0).tolist() == [True, False, False]
        assert compute_mean_offset(forum) < 0.2
        assert compute_mean_offset(debate) > 3
        assert compute_mean_offset(replace(debate, replies=debate.replies[:1])) == 0
        model = model.fit([forum], warm_start=True)
