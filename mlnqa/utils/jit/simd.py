"""The inner loop of message passing, in vector instructions.

Numba does not vectorise a maximum over rows as short as a variable's states, so this is
written in LLVM's portable vector type, which LLVM splits to the target's register width.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8


def _max_plus(
    _: Any,
    cells: Any,
    rows: Any,
    shifts: Any,
    count: Any,
    inner: Any,
    depth: Any,
    stride: Any,
    out: Any,
) -> Any:
    """Compute a max-plus product in each lane s.

    `out[s]` is the maximum of `cells[rows[r] + d * stride + s] + shifts[r] + inner[d]` over r <
    count and d < depth.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), LANES)
        cells, rows, shifts, count, inner, depth, stride, out = (
            context.make_array(numba_type)(context, builder, value).data
            if isinstance(numba_type, types.Array)
            else value
            for numba_type, value in zip(signature.args, arguments, strict=True)
        )

        def load_item(array: Any, index: Any) -> Any:
            return builder.load(builder.gep(array, [index]))

        def update_maximum(best: Any, values: Any, shift: Any) -> None:
            lane = builder.insert_element(vector(None), shift, ir.IntType(32)(0))
            broadcast = builder.shuffle_vector(
                lane, lane, ir.VectorType(ir.IntType(32), LANES)(None)
            )
            new, old = builder.fadd(values, broadcast), builder.load(best)
            builder.store(builder.select(builder.fcmp_ordered(">", new, old), new, old), best)

        negative_infinity = vector([float("-inf")] * LANES)
        best, row_best = (cgutils.alloca_once_value(builder, negative_infinity) for _ in range(2))
        with cgutils.for_range(builder, count) as r:
            builder.store(negative_infinity, row_best)
            row = load_item(rows, r.index)
            with cgutils.for_range(builder, depth) as d:
                address = builder.gep(cells, [builder.add(row, builder.mul(d.index, stride))])
                values = builder.load(builder.bitcast(address, vector.as_pointer()), align=8)
                update_maximum(row_best, values, load_item(inner, d.index))
            update_maximum(best, builder.load(row_best), load_item(shifts, r.index))
        builder.store(builder.load(best), builder.bitcast(out, vector.as_pointer()), align=8)
        return context.get_dummy_value()

    integer = types.int64
    return types.none(cells, rows, shifts, integer, inner, integer, integer, out), generate_code


max_plus: Any = intrinsic(_max_plus)
