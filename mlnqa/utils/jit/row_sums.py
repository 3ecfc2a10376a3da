"""A weighted sum of matrix rows that accumulates in vector registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mlnqa.utils.jit.simd import LANES


def _sum_rows(_: Any, output: Any, values: Any, offsets: Any, scales: Any) -> Any:
    """Set `output[s]` to the sum over r of `scales[r] * values[offsets[r] + s]` for each lane s.

    `output` and `values` are contiguous float64 arrays; `offsets` and `scales` are contiguous.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), LANES)
        arrays = [
            context.make_array(array_type)(context, builder, value)
            for array_type, value in zip(signature.args, arguments, strict=True)
        ]

        def load_item(position: int, index: Any, result_type: Any) -> Any:
            item = builder.load(builder.gep(arrays[position].data, [index]))
            return context.cast(builder, item, signature.args[position].dtype, result_type)

        total = cgutils.alloca_once_value(builder, vector([0.0] * LANES))
        with cgutils.for_range(builder, arrays[2].nitems) as row:
            scale = load_item(3, row.index, types.float64)
            lane = builder.insert_element(vector(None), scale, ir.IntType(32)(0))
            scale = builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), LANES)(None))
            address = builder.gep(arrays[1].data, [load_item(2, row.index, types.int64)])
            items = builder.load(builder.bitcast(address, vector.as_pointer()), align=8)
            builder.store(builder.fadd(builder.load(total), builder.fmul(scale, items)), total)
        target = builder.bitcast(arrays[0].data, vector.as_pointer())
        builder.store(builder.load(total), target, align=8)
        return context.get_dummy_value()

    arguments = output, values, offsets, scales
    if output.dtype == values.dtype == types.float64 and all(a.layout == "C" for a in arguments):
        return types.none(*arguments), generate_code
    return None


sum_rows: Any = intrinsic(_sum_rows)
