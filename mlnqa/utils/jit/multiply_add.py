"""A vector multiply-add, for matrix rows too short for LLVM's loop vectorizer."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mlnqa.utils.jit.simd import LANES


def _multiply_add(
    _: Any, output: Any, output_offset: Any, scale: Any, values: Any, offset: Any
) -> Any:
    """Add `scale * values[offset + s]` to `output[output_offset + s]` for each lane s."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), LANES)

        def get_address(position: int) -> Any:
            array_type = context.make_array(signature.args[position])
            data = array_type(context, builder, arguments[position]).data
            address = builder.gep(data, [arguments[position + 1]])
            return builder.bitcast(address, vector.as_pointer())

        lane = builder.insert_element(vector(None), arguments[2], ir.IntType(32)(0))
        broadcast = builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), LANES)(None))
        product = builder.fmul(broadcast, builder.load(get_address(3), align=8))
        target = get_address(0)
        builder.store(builder.fadd(builder.load(target, align=8), product), target, align=8)
        return context.get_dummy_value()

    return types.none(output, types.int64, types.float64, values, types.int64), generate_code


multiply_add: Any = intrinsic(_multiply_add)
