"""Execution of contraction plans with NumPy and SciPy."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mlnqa.ground.hash_index import HashIndex
from mlnqa.infer.mean_field.plan import Contraction, View, deduplicate_subscripts
from mlnqa.infer.mean_field.polynomial import UnsupportedRuleError
from mlnqa.utils.arrays import FloatArray, IntArray, as_int32

MAX_ELEMENTS = 50_000_000  # of one tensor


class SparseTensor(NamedTuple):
    """A tensor in coordinate format. The values of duplicate coordinates add up."""

    coordinates: IntArray  # one row per entry
    values: FloatArray
    shape: tuple[int, ...]

    def flatten_coordinates(self, axes: Sequence[int]) -> IntArray:
        flat = np.zeros(len(self.values), np.int64)
        for axis in axes:
            flat = flat * self.shape[axis] + self.coordinates[:, axis]
        return flat

    def to_dense(self) -> FloatArray:
        size = check_element_count(self.shape)
        flat = self.flatten_coordinates(range(len(self.shape)))
        return np.bincount(flat, self.values, size).astype(float, copy=False).reshape(self.shape)


type Tensor = FloatArray | SparseTensor


def check_element_count(shape: Iterable[int]) -> int:
    """Return the element count of `shape`, or raise if it exceeds `MAX_ELEMENTS`."""
    if (count := math.prod(shape)) > MAX_ELEMENTS:
        raise UnsupportedRuleError(
            f"mean field needs a tensor of {count:,} elements; the limit is {MAX_ELEMENTS:,}"
        )
    return count


def run_contractions(
    contractions: Iterable[Contraction],
    tensors: Mapping[str, Tensor],
    outputs: Mapping[str, FloatArray],
    scale: float = 1.0,
) -> None:
    """Add `scale` times the result of each of `contractions` to its array in `outputs`."""
    for contraction in contractions:
        operands: list[Tensor] = [
            _select_sparse(tensor, view)
            if isinstance(tensor := tensors[view.tensor], SparseTensor)
            else _select_dense(tensor, view)
            for view in contraction.inputs
        ]
        for positions, equation in contraction.steps:
            operands.append(_contract(equation, [operands.pop(index) for index in positions]))
        result = operands[0] if operands else np.ones(())
        if isinstance(result, SparseTensor):
            result = result.to_dense()
        target = _select_dense(outputs[contraction.output.tensor], contraction.output)
        target += scale * contraction.coefficient * result.reshape(contraction.result_shape)


def _select_dense(tensor: FloatArray, view: View) -> FloatArray:
    """Return a writable view of `tensor`, with one axis for each distinct subscript."""
    if len(view.subscripts) < len(view.indices):
        tensor = tensor[(*(slice(None) if index is None else index for index in view.indices), ...)]
    if len(set(view.subscripts)) < len(view.subscripts):
        return np.einsum(f"{view.subscripts}->{deduplicate_subscripts(view.subscripts)}", tensor)
    return tensor


def _select_sparse(tensor: SparseTensor, view: View) -> SparseTensor:
    if len(set(view.subscripts)) == len(view.indices):
        return tensor
    coordinates, letters = tensor.coordinates, iter(view.subscripts)
    selected = np.ones(len(coordinates), bool)
    first_axes: dict[str, int] = {}
    for axis, index in enumerate(view.indices):
        if index is None:
            first_axis = first_axes.setdefault(next(letters), axis)
            selected &= coordinates[:, axis] == coordinates[:, first_axis]
        else:
            selected &= coordinates[:, axis] == index
    axes = list(first_axes.values())
    shape = tuple(tensor.shape[axis] for axis in axes)
    return SparseTensor(coordinates[selected][:, axes], tensor.values[selected], shape)


def _contract(equation: str, operands: list[Tensor]) -> Tensor:
    inputs, output = equation.split("->")
    pairs = list(zip(inputs.split(","), operands, strict=True))
    sparse = [(letters, tensor) for letters, tensor in pairs if isinstance(tensor, SparseTensor)]
    dense = [(letters, tensor) for letters, tensor in pairs if not isinstance(tensor, SparseTensor)]
    sizes = {
        letter: size
        for letters, tensor in pairs
        for letter, size in zip(letters, tensor.shape, strict=True)
    }
    if not sparse:
        check_element_count(sizes[letter] for letter in output)
        # BLAS pays for its dispatch only in a large product with a summed axis.
        use_blas = len(output) < len(sizes) and math.prod(sizes.values()) > 20_000
        return np.einsum(equation, *(tensor for _, tensor in dense), optimize=use_blas)
    letters, tensor = sparse[0]
    for other in sparse[1:]:
        letters, tensor = _join_sparse(letters, tensor, *other)
    for dense_letters, array in dense:
        if set(dense_letters) - set(letters):
            return _multiply_sparse_dense(letters, tensor, dense_letters, array, output, sizes)
        indices = tuple(tensor.coordinates[:, letters.index(letter)] for letter in dense_letters)
        tensor = tensor._replace(values=tensor.values * array[indices])
    coordinates = tensor.coordinates[:, [letters.index(letter) for letter in output]]
    result = SparseTensor(coordinates, tensor.values, tuple(sizes[letter] for letter in output))
    return result.to_dense() if math.prod(result.shape) <= 4 * len(result.values) else result


def _join_sparse(
    left_letters: str, left: SparseTensor, right_letters: str, right: SparseTensor
) -> tuple[str, SparseTensor]:
    shared = [letter for letter in right_letters if letter in left_letters]
    new_axes = [axis for axis, letter in enumerate(right_letters) if letter not in shared]
    left_rows, right_rows = (
        as_int32(np.column_stack([tensor.coordinates, np.arange(len(tensor.values))]))
        for tensor in (left, right)
    )
    index = HashIndex(right_rows, [right_letters.index(letter) for letter in shared])
    groups = index.find(left_rows, [left_letters.index(letter) for letter in shared])
    check_element_count([index.count_matches(groups)])
    rows = index.join(left_rows, groups, [len(right_letters), *new_axes])
    width = len(left_letters)
    return deduplicate_subscripts(left_letters + right_letters), SparseTensor(
        np.delete(rows, [width, width + 1], axis=1),
        left.values[rows[:, width]] * right.values[rows[:, width + 1]],
        (*left.shape, *(right.shape[axis] for axis in new_axes)),
    )


def _multiply_sparse_dense(
    letters: str,
    tensor: SparseTensor,
    dense_letters: str,
    array: FloatArray,
    output: str,
    sizes: Mapping[str, int],
) -> FloatArray:
    from scipy.sparse import coo_array

    check_element_count(sizes[letter] for letter in output)
    kept = "".join(letter for letter in letters if letter in output)
    shared = "".join(letter for letter in letters if letter in dense_letters)
    new = "".join(letter for letter in output if letter not in letters)
    rows, columns = (
        tensor.flatten_coordinates([letters.index(letter) for letter in part])
        for part in (kept, shared)
    )
    height, depth, width = (math.prod(sizes[k] for k in part) for part in (kept, shared, new))
    matrix = np.einsum(f"{dense_letters}->{shared}{new}", array).reshape(depth, width)
    product = coo_array((tensor.values, (rows, columns)), shape=(height, depth)) @ matrix
    return np.einsum(f"{kept}{new}->{output}", product.reshape([sizes[k] for k in kept + new]))
