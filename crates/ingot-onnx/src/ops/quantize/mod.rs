//! Quantisation.

mod gguf;
mod integer;
mod linear;
mod packing;

pub use integer::{integer_matmul, per_column};
pub use linear::{dequantize_linear, quantize_dynamically, quantize_linear};

use super::conv::CONV_ATTRIBUTES;
use super::{Lowering, Operator, op, row};

pub const OPERATORS: &[Operator] = &[
    op("ConvInteger", 4, integer::conv_integer).with(CONV_ATTRIBUTES),
    op("DequantizeLinear", 3, dequantize_linear).with("axis block_size output_dtype"),
    op("DequantizePacked", 1, gguf::dequantize_packed)
        .with("format output_dtype shape")
        .refusing("q1_0, q2_0, q8_k, nvfp4, the tq formats, and the iq formats but iq4_nl"),
    row(
        "DynamicQuantizeLinear",
        1,
        Lowering::Many(|g, node| Ok(quantize_dynamically(g, node.input(0)?)?.into())),
    ),
    op("MatMulInteger", 4, integer::matmul_integer),
    op("Pack", 1, packing::pack).with("axis bits group_size output_type radix"),
    op("QLinearConv", 9, integer::qlinear_conv).with(CONV_ATTRIBUTES),
    op("QLinearMatMul", 8, integer::qlinear_matmul),
    op("QuantizeLinear", 3, quantize_linear).with("axis block_size output_dtype precision saturate"),
    op("Unpack", 2, packing::unpack).with("axis bits group_size radix").decided_by(&[1]),
];
