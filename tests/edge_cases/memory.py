"""Buffers that are shared, empty, or laid out by the caller."""

import numpy as np

from .builder import Case, Graph, case


@case()
def view_outlives_elementwise_op(g: Graph) -> Case:
    """Running Relu in place on a reshaped tensor must not alter the original."""
    x = g.input("x", g.normal(4, 4))
    base = g.op("Neg", x)
    rectified = g.op("Reshape", g.op("Relu", g.op("Reshape", base, [16])), [4, 4])
    mixed = g.op("Sub", rectified, g.op("Transpose", base))
    return g.finish(y=g.op("Add", mixed, g.op("Transpose", mixed)), z=g.op("Abs", x))


@case()
def outputs_that_need_no_computation(g: Graph) -> Case:
    """An input, a constant and two names for one value can all be graph outputs."""
    x = g.input("x", g.normal(2, 5))
    y = g.op("Neg", x)
    twin = g.op("Identity", y)
    return g.finish(x=x, y=y, twin=twin, table=g.op("Identity", g.normal(3)))


@case(opset=18)
def no_box_passes_the_threshold(g: Graph) -> Case:
    """An empty selection flows through Gather, MatMul and the reductions."""
    passed = g.op("Greater", g.input("scores", g.positive(6)), 5.0)
    rows = g.op("Squeeze", g.op("NonZero", passed), [0])
    kept = g.op("Gather", g.input("boxes", g.normal(6, 4)), rows)
    return g.finish(
        projected=g.op("MatMul", kept, g.normal(4, 3)),
        total=g.op("ReduceSum", kept, [0], keepdims=0),
        largest=g.op("ReduceMax", kept, [0], keepdims=0),
    )


@case()
def input_in_fortran_order(g: Graph) -> Case:
    """An array stored column by column is read by index, not by position in memory."""
    x = g.input("x", np.asfortranarray(g.normal(5, 5)))
    return g.finish(y=g.op("MatMul", x, g.normal(5, 3)))
