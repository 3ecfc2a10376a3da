"""The base class of encoders: a frozen pretrained model with a trainable LoRA adapter."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mlnqa.errors import ModelError
from mlnqa.threads.evidence.neural.layers import TransformerLayer, build_relative_embeddings
from mlnqa.threads.evidence.neural.pretrained import load_pretrained

ARCHITECTURES = ("bert", "deberta-v2", "roberta", "xlm-roberta")
MASKED_SCORE = -1e4

Integers = NDArray[np.int64]
ThreadTokens = Sequence[Integers]  # the token IDs of the question, then of each reply


class ReplyScores(NamedTuple):
    """Logits for the replies of a batch of threads, in order."""

    answer: Tensor  # (reply,)
    stance: Tensor | None  # (reply, 3): no, neither, yes
    point: Tensor | None  # (token,): the token is in a sentence that states a point
    states: Any  # the input of `score_pairs`


class PairScores(NamedTuple):
    forward: Tensor  # logits of shape (pair, class)
    backward: Tensor  # the same with the replies swapped
    # Per token of either reply: its index, the other reply's, and the logit that the other reply
    # makes the token's point.
    shared_points: tuple[Integers, Integers, Tensor] | None = None


def select_head_and_tail(length: int, limit: int) -> list[int]:
    """Return the indices of at most `limit` of `length` tokens, truncating the middle."""
    tail = limit // 2
    return [*range(length)] if length <= limit else [*range(limit - tail), *range(-tail, 0)]


def batch_by_length(lengths: Sequence[int] | Integers, size: int) -> Iterator[list[int]]:
    """Yield index batches of `size`, sorted by `lengths` to minimize padding."""
    order = np.argsort(lengths, kind="stable").tolist()
    return (order[start : start + size] for start in range(0, len(order), size))


def select_device() -> tuple[torch.device, torch.dtype]:
    # Without the instructions, bfloat16 is emulated and many times slower.
    if torch.cuda.is_available():
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.device("cuda"), torch.bfloat16 if is_native else torch.float32
    if torch.backends.mps.is_available():
        return torch.device("mps"), torch.float32
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    return torch.device("cpu"), torch.bfloat16 if has_bfloat16 else torch.float32


class Encoder(nn.Module):
    """Model files store parameter names, so attributes that hold parameters must keep theirs."""

    max_question_tokens: int
    max_reply_tokens: int

    def __init__(self, base: str, converse_indices: Sequence[int]) -> None:
        super().__init__()
        self.converse_indices = list(converse_indices)
        self.device, self.dtype = select_device()
        self.tokenizer, pretrained = load_pretrained(base)
        config, body = pretrained.config, pretrained.eval().requires_grad_(False).base_model
        if config.model_type not in ARCHITECTURES or vars(config).get("conv_kernel_size"):
            hint = f"the types that work are {', '.join(ARCHITECTURES)}, without convolutions"
            raise ModelError(f"cannot adapt {base}, of type {config.model_type}", hint=hint)
        # Sign bits are independent of precision, and identify the base model's weights.
        signs = body.encoder.layer[-1].output.dense.weight.signbit().numpy()
        self.fingerprint = hashlib.sha256(signs.tobytes()).hexdigest()[:16]
        # The vocabulary's table stays memory-mapped, so only the rows in use take memory.
        self.word_table = body.embeddings.word_embeddings.weight.data
        del body.embeddings.word_embeddings
        self.embeddings = body.embeddings.to(self.dtype)
        self.build_modules(pretrained)
        self.to(self.device).eval()

    def build_modules(self, pretrained: Any) -> None:
        raise NotImplementedError

    def score_replies(self, threads: Sequence[ThreadTokens]) -> ReplyScores:
        raise NotImplementedError

    def score_pairs(self, replies: ReplyScores, earlier: Integers, later: Integers) -> PairScores:
        """Score at least one pair. `earlier` and `later` index `replies`."""
        raise NotImplementedError

    def build_layers(self, body: Any, indices: range, rank: int) -> nn.ModuleList:
        positions, layers = build_relative_embeddings(body, self.dtype), nn.ModuleList()
        for index in indices:
            source, body.encoder.layer[index] = body.encoder.layer[index], nn.Identity()
            if self.dtype != torch.float32:  # an upcast here would double the weights' memory
                source.to(self.dtype)
            layers.append(TransformerLayer(source, positions, rank, self.dtype))
        return layers

    def tokenize_posts(self, texts: Sequence[str]) -> tuple[list[Integers], list[Integers]]:
        """Return the token IDs and each token's end offset. `texts[0]` is the question."""
        encoded = self.tokenizer(texts, split_special_tokens=True, return_offsets_mapping=True)
        token_ids, ends = [], []
        for index, offsets in enumerate(encoded["offset_mapping"]):
            limit = self.max_reply_tokens if index else self.max_question_tokens
            kept = select_head_and_tail(len(offsets), limit)
            token_ids.append(np.array(encoded["input_ids"][index], np.int64)[kept])
            ends.append(np.array(offsets, np.int64)[kept, 1])
        return token_ids, ends

    def embed_tokens(self, token_ids: Integers) -> Tensor:
        """Return the input states of `token_ids`, of shape (sequence, position)."""
        words = self.word_table[torch.from_numpy(token_ids)].to(self.device, self.dtype)
        return self.embeddings(inputs_embeds=words)

    def to_tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device, non_blocking=True)

    def get_trainable_parameters(self) -> dict[str, nn.Parameter]:
        return {name: values for name, values in self.named_parameters() if values.requires_grad}

    def export_adapter(self) -> dict[str, NDArray[np.float16]]:
        return {
            name: p.detach().half().cpu().numpy()
            for name, p in self.get_trainable_parameters().items()
        }

    def load_adapter(self, adapter: Mapping[str, NDArray[np.float16]], fingerprint: str) -> None:
        learned = self.get_trainable_parameters()
        shapes = {name: tuple(values.shape) for name, values in learned.items()}
        adapter_shapes = {name: values.shape for name, values in adapter.items()}
        if fingerprint != self.fingerprint or shapes != adapter_shapes:
            hint = "use the encoder that the model was trained with, or train from the rules"
            raise ModelError("the model's adapter belongs to another encoder", hint=hint)
        for name, values in learned.items():
            values.data.copy_(torch.tensor(adapter[name]))
