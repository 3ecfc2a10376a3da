"""The encoder's fit step, and its scores blended with those of the `default` classifiers.

Cross-fitting the encoder is too slow, so the blend and the rule weights are learned on a
held-out split. PyTorch is imported only when the encoder runs.
"""

import importlib.util
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mlnqa.errors import ModelError, UsageError, format_extra_hint
from mlnqa.posts.thread import Thread
from mlnqa.predicates.batch import Batch
from mlnqa.predicates.fit_steps import CrossFitted, State, learned
from mlnqa.threads.evidence.converse_labels import build_converse_labels
from mlnqa.threads.evidence.lexical import stack
from mlnqa.threads.evidence.neural import BASE, FEATURE_VERSION
from mlnqa.threads.evidence.neural.blend import apply_blend, build_uniform_blend, fit_blend
from mlnqa.threads.evidence.pair_grid import get_pair_grid
from mlnqa.threads.evidence.targets import (
    encode_answer_labels,
    encode_pair_labels,
    encode_stance_labels,
    get_label_names,
    sample_pseudo_labels,
)
from mlnqa.threads.quotations import strip_quotations
from mlnqa.utils.arrays import BoolArray, FloatArray
from mlnqa.utils.progress import create_progress_bar

if TYPE_CHECKING:
    from mlnqa.threads.evidence.neural.encoder import Encoder

EPOCHS, WARM_START_EPOCHS = 3, 2
WARM_START_RATE_FACTOR = 0.3
HELD_OUT_PERCENT = 15
MAX_THREAD_WEIGHT = 15  # in items, so that threads with many pairs do not dominate a blend
MIN_ANSWER_LOGIT = -3.5  # pairs with a reply below this mean logit are pruned

Stages = Sequence[tuple[Sequence[Thread], int]]  # training threads, and their epoch count


class Scores(NamedTuple):
    """Arrays of shape (item, class), or (item, class, source) as the inputs of the blends."""

    answer: FloatArray
    pair: FloatArray
    stance: FloatArray


def select_held_out(threads: Sequence[Thread]) -> BoolArray:
    """Return the held-out mask of `threads`, by question hash, so it is stable across runs."""
    buckets = np.array([zlib.crc32(thread.question.text.encode()) % 100 for thread in threads])
    return (buckets < HELD_OUT_PERCENT) | (buckets == buckets.min())


def create_encoder(
    base: str, labels: Sequence[str], version: int = FEATURE_VERSION, seed: int = 0
) -> Encoder:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        hint = format_extra_hint("neural")
        raise ModelError("the neural predicates need PyTorch and Transformers", hint=hint)
    import torch

    from mlnqa.threads.evidence.neural.alignment_encoder import AlignmentEncoder
    from mlnqa.threads.evidence.neural.cross_encoder import CrossEncoder

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        encoder_class = CrossEncoder if version == 1 else AlignmentEncoder
        return encoder_class(base, build_converse_labels(labels)[1])


def _restore_encoder(batch: Batch, state: State) -> Encoder:
    base = os.fspath(batch.resources.get("encoder", state["base"]))
    encoder = create_encoder(base, get_label_names(batch), state.get("version", 1))
    encoder.load_adapter(state["adapter"], state["fingerprint"])
    return encoder


class FineTunedState:
    """The stored `state` and a cache of the encoders loaded from it."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._encoders: dict[Any, Encoder] = {}

    def load_encoder(self, batch: Batch) -> Encoder:
        base = batch.resources.get("encoder")
        if base not in self._encoders:
            self._encoders[base] = _restore_encoder(batch, self.state)
        return self._encoders[base]


def _train_stages(
    batch: Batch, encoder: Encoder, stages: Stages, classes: list[str], *, is_warm_start: bool
) -> None:
    """Fine-tune `encoder` on each stage in turn. The learning rate decays across stages."""
    from mlnqa.threads.evidence.neural.examples import add_pseudo_labels, build_example
    from mlnqa.threads.evidence.neural.fine_tuning import EPOCH_DECAY, fine_tune

    directory = batch.resources.get("checkpoints")
    rate_factor = WARM_START_RATE_FACTOR if is_warm_start else 1.0
    for threads, epoch_count in stages:
        examples = (
            build_example(encoder, thread, classes)
            for thread in create_progress_bar(batch.progress, "thread", threads)
            if thread.relations or any(reply.is_answer is not None for reply in thread.replies)
        )
        fine_tune(
            encoder,
            [add_pseudo_labels(encoder, item) if is_warm_start else item for item in examples],
            epoch_count,
            rate_factor=rate_factor,
            seed=batch.seed,
            checkpoints=Path(directory) if directory else None,
            progress=batch.progress,
        )
        rate_factor *= EPOCH_DECAY**epoch_count


@learned(name="encoder", load=FineTunedState)
def fit_encoder(batch: Batch, labelled: Sequence[Thread], previous: State) -> CrossFitted:
    labels = get_label_names(batch)
    classes, _ = build_converse_labels(labels)
    if previous and previous["classes"] != classes:
        previous = None
    epoch_count = batch.resources.get("encoder_epochs", WARM_START_EPOCHS if previous else EPOCHS)
    if not str(epoch_count).isdecimal():
        raise UsageError(f"encoder_epochs must be a whole number, not {epoch_count!r}")
    base = os.fspath(batch.resources.get("encoder", previous["base"] if previous else BASE))
    held_out = np.array(batch.resources.get("encoder_held_out", select_held_out)(labelled))
    threads = [thread for thread, held in zip(labelled, held_out, strict=True) if not held]
    stages: Stages = batch.resources.get("encoder_stages", [(threads, int(epoch_count))])
    encoder = (
        _restore_encoder(batch, previous)
        if previous
        else create_encoder(base, labels, seed=batch.seed)
    )
    _train_stages(batch, encoder, stages, classes, is_warm_start=bool(previous))
    has_relations = any(thread.relations for threads, _ in stages for thread in threads)
    state: dict[str, Any] = {
        "version": previous.get("version", 1) if previous else FEATURE_VERSION,
        "base": base,
        "classes": classes,
        "adapter": encoder.export_adapter(),
        "fingerprint": encoder.fingerprint,
        "reads_pairs": has_relations or bool(previous and previous["reads_pairs"]),
    }
    encoder.load_adapter(state["adapter"], encoder.fingerprint)  # round to the stored float16
    sources = _compute_source_scores(batch, encoder, state["reads_pairs"], held_out)
    state |= _fit_blends(batch, labelled, sources, held_out, previous or {})
    return CrossFitted(state, sources, usable=held_out)


def _fit_blends(
    batch: Batch, labelled: Sequence[Thread], sources: Scores, held_out: BoolArray, previous: State
) -> dict[str, FloatArray]:
    grid, blends = get_pair_grid(batch), {}
    is_usable = held_out[grid.posts.example]
    for name, targets, post in (
        ("answer", encode_answer_labels(labelled)[grid.reply], grid.reply),
        ("pair", encode_pair_labels(batch, labelled)[grid.forward], grid.row[grid.forward]),
        ("stance", encode_stance_labels(labelled)[grid.reply], grid.reply),
    ):
        scores, key = getattr(sources, name), f"{name}_blend"
        start = previous.get(key, build_uniform_blend(*scores.shape[1:]))
        if previous and (targets >= 0).any():
            pseudo_labels = sample_pseudo_labels(apply_blend(scores, start), batch.seed)
            targets = np.where(targets >= 0, targets, pseudo_labels)
        thread = grid.posts.example[post]
        sample_weights = np.minimum(MAX_THREAD_WEIGHT / np.bincount(thread)[thread], 1)
        blends[key] = fit_blend(
            scores, np.where(is_usable[post], targets, -1), start, sample_weights
        )
    return blends


def _score_thread(
    encoder: Encoder, thread: Thread, prior: FloatArray, reads_pairs: bool, labels: list[str]
) -> Scores:
    """Return the encoder's logits. They are NaN for pruned pairs."""
    import torch

    from mlnqa.threads.evidence.neural.examples import tokenize_thread

    with torch.inference_mode():
        replies = encoder.score_replies(
            [tokenize_thread(encoder, thread, strip_quotations(thread))[0]]
        )
        answers = replies.answer.cpu().numpy()
        is_candidate = (answers + prior > 2 * MIN_ANSWER_LOGIT) & reads_pairs
        i, j = np.triu_indices(len(answers), 1)
        pairs = np.full((len(i), len(labels)), np.nan)
        if (is_read := is_candidate[i] & is_candidate[j]).any():
            logits = encoder.score_pairs(replies, i[is_read], j[is_read])
            forward, backward = (side.double().cpu().numpy() for side in logits[:2])
            pairs[is_read] = stack.average_directions(forward, backward, labels)
    stances = np.zeros(3) if replies.stance is None else replies.stance.cpu().numpy()
    return Scores(answers, pairs, stances)


def _compute_source_scores(
    batch: Batch, encoder: Encoder, reads_pairs: bool, thread_mask: BoolArray
) -> Scores:
    grid, labels = get_pair_grid(batch), get_label_names(batch)
    local_answers = stack.get_answer_logits(batch)
    local_pairs = stack.compute_pair_log_probabilities(batch)
    answers, pairs, stances = (
        local_answers.copy(),
        local_pairs.copy(),
        np.zeros((len(local_answers), 3)),
    )
    replies = np.append(0, np.cumsum(sizes := grid.posts.counts - 1))
    pair_offsets = np.append(0, np.cumsum(sizes * (sizes - 1) // 2))
    selected = np.flatnonzero(thread_mask & (sizes > 0))
    for k in create_progress_bar(batch.progress, "thread", selected):
        own = slice(replies[k], replies[k + 1])
        answers[own], scores, stances[own] = _score_thread(
            encoder, batch.examples[k], local_answers[own], reads_pairs, labels
        )
        np.copyto(pairs[pair_offsets[k] : pair_offsets[k + 1]], scores, where=~np.isnan(scores))
    for_answer = np.column_stack([answers, local_answers])
    return Scores(
        np.stack([0 * for_answer, for_answer], 1),
        np.stack([pairs, local_pairs], -1),
        stances[..., None],
    )


def _compute_blended_scores(batch: Batch) -> Scores:
    tuned, sources = batch.state(fit_encoder), batch.held_out(fit_encoder)
    state, thread_mask = tuned.state, np.ones(len(batch.examples), bool)
    sources = sources or _compute_source_scores(
        batch, tuned.load_encoder(batch), state["reads_pairs"], thread_mask
    )
    return Scores(
        apply_blend(sources.answer, state["answer_blend"]),
        apply_blend(sources.pair, state["pair_blend"]),
        apply_blend(sources.stance, state.get("stance_blend", build_uniform_blend(3, 1))),
    )


def get_log_probabilities(batch: Batch) -> Scores:
    """Return the blended log probabilities of the replies and reply pairs of `batch`."""
    return batch.shared(_compute_blended_scores)
