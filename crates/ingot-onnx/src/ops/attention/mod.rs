//! Attention, and the operators that feed it or stand in for it.

mod cache;
mod heads;
mod linear;
mod mask;
mod rotary;
mod softmax;

pub use heads::{Heads, dimensions, merge_heads, split_heads};
pub use mask::Mask;

use super::{Lowering, Operator, op, row};

// The softmax is never less precise than float32, whatever `softmax_precision` allows.
pub const OPERATORS: &[Operator] = &[
    row("Attention", 7, Lowering::Many(softmax::attention)).with(
        "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale \
         softcap softmax_precision",
    ),
    row("CausalConvWithState", 4, Lowering::Many(cache::causal_conv)).with("activation dilation"),
    row("LinearAttention", 6, Lowering::Many(linear::linear_attention))
        .with("chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads")
        .refusing("more than 16,384 tokens in one call"),
    op("RotaryEmbedding", 4, rotary::rotary_embedding)
        .with("interleaved num_heads rotary_embedding_dim")
        .widened(),
    op("TensorScatter", 3, cache::tensor_scatter).with("axis mode"),
    op("ai.onnx.preview.FlexAttention", 3, |g, node| Ok(softmax::attention(g, node)?[0]))
        .with("scale softmax_precision")
        .refusing("`score_mod`; `prob_mod`"),
];
