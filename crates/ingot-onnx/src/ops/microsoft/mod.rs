//! The fused operators that onnxruntime's optimiser and quantiser write.

mod attention;
mod norm;
mod products;

use ingot_graph::{Graph, Result, UnaryOp, Value};

use super::activation::swish;
use super::quantize::{dequantize_linear, quantize_linear};
use super::{Compose, Lowering, Node, Operator, op, row};

pub const OPERATORS: &[Operator] = &[
    row("com.microsoft.Attention", 7, Lowering::Many(attention::attention))
        .with("do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes scale unidirectional")
        .refusing("rotary embedding; shared buffers; masks of rank 4"),
    op("com.microsoft.BiasGelu", 2, |g, node| gelu(g, node, UnaryOp::Gelu)),
    op("com.microsoft.DequantizeLinear", 3, dequantize_linear).with("axis"),
    op("com.microsoft.DynamicQuantizeMatMul", 5, products::dynamic_quantize_matmul),
    row("com.microsoft.EmbedLayerNormalization", 9, Lowering::Many(norm::embed)).with("epsilon mask_index_type"),
    op("com.microsoft.FastGelu", 2, |g, node| gelu(g, node, UnaryOp::GeluTanh)),
    op("com.microsoft.FusedConv", 4, products::fused_conv)
        .with("activation activation_params auto_pad dilations group kernel_shape pads strides"),
    op("com.microsoft.FusedGemm", 3, products::fused_gemm)
        .with("activation activation_alpha activation_beta activation_gamma alpha beta transA transB")
        .widened(),
    op("com.microsoft.FusedMatMul", 2, products::fused_matmul)
        .with("alpha transA transB transBatchA transBatchB")
        .widened(),
    op("com.microsoft.Gelu", 1, |g, node| gelu(g, node, UnaryOp::Gelu)),
    op("com.microsoft.MatMulIntegerToFloat", 7, products::matmul_integer_to_float),
    row("com.microsoft.MultiHeadAttention", 8, Lowering::Many(attention::multi_head))
        .with("mask_filter_value num_heads scale unidirectional")
        .refusing("packed inputs; shared buffers; the output `qk`"),
    row("com.microsoft.QAttention", 9, Lowering::Many(attention::quantized))
        .with("do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional")
        .refusing("rotary embedding; shared buffers; masks of rank 4"),
    row("com.microsoft.QEmbedLayerNormalization", 18, Lowering::Many(norm::embed_quantized)).with("epsilon mask_index_type"),
    op("com.microsoft.QuantizeLinear", 3, quantize_linear).with("axis"),
    op("com.microsoft.QuickGelu", 1, |g, node| swish(g, node.input(0)?, node.get_or("alpha", 1.702)?))
        .with("alpha")
        .widened(),
    row("com.microsoft.SkipLayerNormalization", 5, Lowering::Many(norm::skip)).with("epsilon"),
    row("com.microsoft.SkipSimplifiedLayerNormalization", 4, Lowering::Many(norm::skip_simplified))
        .with("epsilon"),
];

fn gelu(g: &mut Graph, node: &Node, form: UnaryOp) -> Result<Value> {
    let x = plus(g, node.input(0)?, node.optional(1))?;
    g.unary(form, x)
}

/// `x` with a term added, if there is one.
fn plus(g: &mut Graph, x: Value, term: Option<Value>) -> Result<Value> {
    let Some(term) = term else { return Ok(x) };
    g.check_stretches(term, g.shape(x))?;
    g.add(x, term)
}
