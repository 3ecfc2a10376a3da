"""Fine-tuning of the encoder's adapter on tokenized threads."""

import hashlib
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from mlnqa.threads.evidence.neural.encoder import Encoder, Integers
from mlnqa.utils.progress import create_progress_bar

THREADS_PER_UPDATE = 4
MIN_UPDATES_PER_EPOCH = 16  # a small training set gets fewer threads per update
MAX_REPLY_COUNT = 16  # of a longer thread, each epoch takes a sample
LEARNING_RATE = 9e-4
WARMUP_FRACTION = 0.06  # of each epoch
EPOCH_DECAY = 0.8  # of the peak learning rate
CHECKPOINT_INTERVAL = 50  # updates
ANSWER_LOSS_WEIGHT, STANCE_LOSS_WEIGHT, POINT_LOSS_WEIGHT = 0.7, 1.0, 1.0


class TrainingExample(NamedTuple):
    """A tokenized thread. Negative targets are unknown."""

    tokens: list[Integers]  # the question, then the replies
    answers: Integers  # per reply: 0 or 1
    stances: Integers  # per reply: an index of `ReplyScores.stance`
    points: list[Integers]  # per reply and token: the bit mask of the points that it states
    reply_points: Integers  # per reply: the bit mask of all its points
    relations: Integers  # (earlier, later): the class index

    def select_replies(self, kept: Integers) -> TrainingExample:
        return TrainingExample(
            [self.tokens[0], *(self.tokens[index + 1] for index in kept)],
            self.answers[kept],
            self.stances[kept],
            [self.points[index] for index in kept],
            self.reply_points[kept],
            self.relations[np.ix_(kept, kept)],
        )


def compute_loss(encoder: Encoder, examples: Sequence[TrainingExample]) -> Tensor:
    """Return the summed loss. A thread weighs the square root of its count of labels."""
    sizes = np.array([len(example.answers) for example in examples])
    reply_thread = np.repeat(np.arange(len(sizes)), sizes)

    def sum_losses(logits: Tensor, targets: Integers, thread: Integers, power: float) -> Tensor:
        is_known = targets >= 0
        counts = np.bincount(thread, is_known).clip(1)[thread]
        weights: NDArray[np.float32] = (is_known / counts**power).astype(np.float32)
        if logits.ndim == 1:
            logits = torch.stack([torch.zeros_like(logits), logits], 1)
        losses = functional.cross_entropy(
            logits, encoder.to_tensor(targets.clip(0)), reduction="none", label_smoothing=0.02
        )
        return losses @ encoder.to_tensor(weights)

    replies = encoder.score_replies([example.tokens for example in examples])
    answers = np.concatenate([example.answers for example in examples])
    loss = ANSWER_LOSS_WEIGHT * sum_losses(replies.answer, answers, reply_thread, 0.5)
    if replies.stance is not None:
        stances = np.concatenate([example.stances for example in examples])
        loss = loss + STANCE_LOSS_WEIGHT * sum_losses(replies.stance, stances, reply_thread, 0.5)
    reply_masks = [masks for example in examples for masks in example.points]
    token_points = np.concatenate(reply_masks)
    token_thread = np.repeat(reply_thread, [len(masks) for masks in reply_masks])
    if replies.point is not None:
        loss = loss + POINT_LOSS_WEIGHT * sum_losses(
            replies.point, np.sign(token_points), token_thread, 1
        )
    indices = [np.argwhere(example.relations >= 0) for example in examples]
    pair_thread = np.repeat(np.arange(len(sizes)), [len(pairs) for pairs in indices])
    if not len(pair_thread):
        return loss
    earlier, later = np.concatenate(indices).T + (np.cumsum(sizes) - sizes)[pair_thread]
    labels = np.concatenate([example.relations[example.relations >= 0] for example in examples])
    pairs = encoder.score_pairs(replies, earlier, later)
    converse_labels = np.array(encoder.converse_indices)[labels]
    for logits, targets in ((pairs.forward, labels), (pairs.backward, converse_labels)):
        loss = loss + sum_losses(logits, targets, pair_thread, 0.5) / 2
    if pairs.shared_points is not None:
        token, other, logits = pairs.shared_points
        own_points = token_points[token]
        other_points = np.concatenate([example.reply_points for example in examples])[other]
        is_known = (own_points > 0) & (other_points > 0)
        targets = np.where(is_known, own_points & other_points > 0, -1)
        loss = loss + 2 * POINT_LOSS_WEIGHT * sum_losses(logits, targets, token_thread[token], 1)
    return loss


def _build_schedule(
    examples: Sequence[TrainingExample], epoch_count: int, seed: int
) -> list[list[TrainingExample]]:
    """Return the examples of each update."""
    rng = np.random.default_rng(seed)
    size = min(max(len(examples) // MIN_UPDATES_PER_EPOCH, 1), THREADS_PER_UPDATE)

    def sample_replies(example: TrainingExample) -> TrainingExample:
        if len(example.answers) <= MAX_REPLY_COUNT:
            return example
        kept = rng.choice(len(example.answers), MAX_REPLY_COUNT, replace=False)
        return example.select_replies(np.sort(kept))

    return [
        [sample_replies(examples[index]) for index in batch]
        for _ in range(epoch_count)
        for batch in batched(rng.permutation(len(examples)), size)  # noqa: B911
    ]


def hash_run(encoder: Encoder, examples: Sequence[TrainingExample], *settings: object) -> str:
    """Return the name of the checkpoint: a hash of the data, the start state and `settings`."""
    digest = hashlib.sha256(repr((encoder.fingerprint, settings)).encode())
    for example in examples:
        for array in (*example.tokens, *example.points, example.answers, example.stances):
            digest.update(array.tobytes())
        digest.update(example.relations.tobytes())
    for values in encoder.export_adapter().values():
        digest.update(values.tobytes())
    return digest.hexdigest()[:16]


def fine_tune(
    encoder: Encoder,
    examples: Sequence[TrainingExample],
    epoch_count: int,
    *,
    rate_factor: float = 1.0,
    seed: int = 0,
    checkpoints: Path | None = None,
    progress: bool = False,
) -> None:
    """Train the adapter of `encoder` in place.

    If the directory `checkpoints` has a checkpoint of the same run, training resumes from it.
    """
    schedule = _build_schedule(examples, epoch_count, seed)
    learned = encoder.get_trainable_parameters()
    optimizer = torch.optim.AdamW(learned.values(), LEARNING_RATE, (0.9, 0.98), fused=True)
    completed_updates, file = 0, None
    if checkpoints:
        checkpoints.mkdir(parents=True, exist_ok=True)
        file = checkpoints / f"{hash_run(encoder, examples, epoch_count, rate_factor, seed)}.pt"
        if file.exists():
            completed_updates, values, optimizer_state = torch.load(
                file, encoder.device, weights_only=True
            )
            encoder.load_state_dict(values, strict=False)
            if completed_updates < len(schedule):
                optimizer.load_state_dict(optimizer_state)

    update_count = len(schedule)
    encoder.train()
    for update in create_progress_bar(progress, "update", range(completed_updates, update_count)):
        torch.manual_seed(seed * update_count + update)
        epoch, step = divmod(update, epoch_length := update_count // epoch_count)
        if step == 0:  # a warm restart (Loshchilov and Hutter 2017)
            optimizer.state.clear()
        factor = min((step + 1) / (1 + WARMUP_FRACTION * epoch_length), 1 - step / epoch_length)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * rate_factor * EPOCH_DECAY**epoch * factor
        batch = schedule[update]
        for part in [[example] for example in batch] if encoder.device.type == "cpu" else [batch]:
            (compute_loss(encoder, part) / len(batch)).backward()
        torch.nn.utils.clip_grad_norm_(learned.values(), 1)
        optimizer.step()
        optimizer.zero_grad()
        is_last = update + 1 == update_count
        if file and ((update + 1) % CHECKPOINT_INTERVAL == 0 or is_last):
            optimizer_state = {} if is_last else optimizer.state_dict()
            torch.save((update + 1, learned, optimizer_state), file.with_suffix(".part"))
            file.with_suffix(".part").replace(file)
    encoder.eval()
