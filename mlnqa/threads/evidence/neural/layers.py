"""A BERT or DeBERTa layer with low-rank adapters, on the weights that Transformers loaded.

Transformers' DeBERTa projects all 512 relative positions for every sequence and gathers from
them, which on a CPU costs more than the rest of the layer. Here they are projected once.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

MAX_SEQUENCE_LENGTH = 512  # tokens in a sequence
HIDDEN_DROPOUT = 0.1


class AttentionGroup(NamedTuple):
    """Padded sequences of a packed token array, each with a prefix that it attends to."""

    tokens: Tensor  # (sequence, position): the left-padded prefix, then the sequence
    padding: Tensor  # the additive attention mask, of the same shape
    prefix_length: int


class LoraLinear(nn.Module):
    """Concatenated frozen linear layers plus a trainable low-rank update (LoRA)."""

    weight: Tensor
    bias: Tensor

    def __init__(self, *linears: nn.Linear, rank: int) -> None:
        super().__init__()
        # A lone weight stays memory-mapped, in its stored precision; `torch.cat` would copy it.
        weight = torch.cat([m.weight for m in linears]) if linears[1:] else linears[0].weight.data
        self.register_buffer("weight", weight, persistent=False)
        self.register_buffer("bias", torch.cat([m.bias for m in linears]), persistent=False)
        outputs, inputs = self.weight.shape
        self.down = nn.Parameter((torch.rand(rank, inputs) * 2 - 1) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(rank, outputs))

    def forward(self, states: Tensor) -> Tensor:
        flat = states.flatten(0, -2)
        result = functional.linear(flat, self.weight.to(flat.dtype), self.bias.to(flat.dtype))
        if len(self.up):
            low = functional.linear(flat, self.down.to(flat.dtype))
            result = result.addmm_(low, self.up.to(flat.dtype), alpha=2)
        return result.unflatten(0, states.shape[:-1])


def build_relative_embeddings(base: Any, dtype: torch.dtype) -> Tensor | None:
    """Return DeBERTa's embeddings of query-minus-key offsets up to ±`MAX_SEQUENCE_LENGTH`."""
    if not getattr(base.encoder, "relative_attention", False):
        return None
    for name, module in base.encoder.named_children():
        if name != "layer":
            module.to(dtype)
    table = base.encoder.get_rel_embedding()
    buckets = base.encoder.get_rel_pos(torch.empty(1, 2 * MAX_SEQUENCE_LENGTH + 1, 1))[
        0, :, MAX_SEQUENCE_LENGTH
    ]
    return table[(buckets + len(table) // 2).clamp(0, len(table) - 1)]


def compute_relative_scores(vectors: Tensor, table: Tensor, width: int, offset: int) -> Tensor:
    """Return `[h, s, a, b] = vectors[h, s, a] @ table[h, center + offset + b - a]`, b < `width`."""
    heads, count, length, _ = vectors.shape
    center = MAX_SEQUENCE_LENGTH + offset
    products = torch.bmm(vectors.flatten(1, 2), table[:, center - length : center + width].mT)
    # Relative shift: reshaping to rows one element shorter offsets each row by one.
    shifted = products.view(heads, count, -1)[..., length:]
    return shifted.unflatten(-1, (length, length + width - 1))[..., :width]


class TransformerLayer(nn.Module):
    position_keys: Tensor | None
    position_queries: Tensor | None

    def __init__(
        self, source: Any, positions: Tensor | None, rank: int, dtype: torch.dtype
    ) -> None:
        super().__init__()
        attention = source.attention.self
        suffix = "_proj" if hasattr(attention, "query_proj") else ""
        query, key, value = (getattr(attention, n + suffix) for n in ("query", "key", "value"))
        self.heads = attention.num_attention_heads
        self.attend = LoraLinear(query, key, value, rank=rank)
        self.mix = LoraLinear(source.attention.output.dense, rank=rank)
        self.widen = LoraLinear(source.intermediate.dense, rank=rank)
        self.narrow = LoraLinear(source.output.dense, rank=rank)
        self.activation = source.intermediate.intermediate_act_fn
        norms = [source.attention.output.LayerNorm, source.output.LayerNorm]
        self.norms = nn.ModuleList(norms).to(dtype)
        keys = queries = None
        if positions is not None:
            keys, queries = (
                table.unflatten(-1, (self.heads, -1)).transpose(0, 1).contiguous()
                for table in (key.to(dtype)(positions.flip(0)), query.to(dtype)(positions))
            )
        self.register_buffer("position_keys", keys, persistent=False)
        self.register_buffer("position_queries", queries, persistent=False)

    def forward(self, states: Tensor, padding: Tensor) -> Tensor:
        """`padding` is the additive attention mask, of shape (sequence, token)."""
        return self._transform(states, self._compute_attention(self.attend(states), padding, 0))

    def forward_packed(
        self, states: Tensor, groups: Sequence[AttentionGroup], output_index: Tensor
    ) -> Tensor:
        """Transform `states`, of shape (token, width). Only attention works on padding.

        `output_index` is each token's index among the non-prefix positions of all `groups`.
        """
        projected = self.attend(states)
        attended = [
            self._compute_attention(
                functional.embedding(group.tokens, projected), group.padding, group.prefix_length
            ).flatten(0, 1)
            for group in groups
        ]
        return self._transform(states, torch.cat(attended).index_select(0, output_index))

    def _compute_attention(self, projected: Tensor, padding: Tensor, prefix_length: int) -> Tensor:
        query, key, value = projected.unflatten(-1, (3, self.heads, -1)).permute(2, 3, 0, 1, 4)
        query, key = query[:, :, prefix_length:].contiguous(), key.contiguous()
        scores, terms = query @ key.mT, 1
        if self.position_keys is not None and self.position_queries is not None:
            query_count, key_count = scores.shape[-2:]
            scores += compute_relative_scores(query, self.position_keys, key_count, -prefix_length)
            scores += compute_relative_scores(
                key, self.position_queries, query_count, prefix_length
            ).mT
            terms = 3
        scores = torch.add(padding[:, None], scores, alpha=(terms * key.shape[-1]) ** -0.5)
        return (scores.softmax(-1) @ value).permute(1, 2, 0, 3).flatten(2)

    def _transform(self, states: Tensor, attended: Tensor) -> Tensor:
        update = functional.dropout(self.mix(attended), HIDDEN_DROPOUT, self.training)
        states = self.norms[0](update + states)
        update = self.narrow(self.activation(self.widen(states)))
        return self.norms[1](functional.dropout(update, HIDDEN_DROPOUT, self.training) + states)
