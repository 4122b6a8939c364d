//! Layer normalisation, fused with what comes before it.

use ingot_graph::{CompareOp, Graph, Op, ReduceOp, Result, Value, ensure};
use ingot_tensor::DType;

use super::plus;
use crate::ops::attention::dimensions;
use crate::ops::norm::LayerNorm;
use crate::ops::quantize::dequantize_linear;
use crate::ops::{Compose, Node};

fn last_axis(g: &Graph, node: &Node, x: Value, centre: bool) -> Result<LayerNorm> {
    ensure!(g.rank(x) > 0, "the input must not be a scalar");
    Ok(LayerNorm { axis: g.rank(x) - 1, epsilon: node.get_or("epsilon", 1e-12)?, centre })
}

pub fn skip(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    add_and_normalize(g, node, node.optional(4), node.optional(3), true)
}

pub fn skip_simplified(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    add_and_normalize(g, node, node.optional(3), None, false)
}

fn add_and_normalize(
    g: &mut Graph,
    node: &Node,
    bias: Option<Value>,
    beta: Option<Value>,
    centre: bool,
) -> Result<Vec<Value>> {
    // The bias comes first, where it can join the product before it.
    let x = plus(g, node.input(0)?, bias)?;
    let sum = plus(g, x, Some(node.input(1)?))?;
    let norm = last_axis(g, node, sum, centre)?;
    let y = norm.apply(g, sum, node.input(2)?, beta)?;
    if node.outputs <= 1 {
        return Ok(vec![y]);
    }
    let [mean, inverse] = norm.statistics(g, sum, DType::F32)?;
    Ok(vec![y, mean, inverse, sum])
}

pub fn embed(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let ids = node.input(0)?;
    let [batch, tokens] = dimensions(g, ids, "the input ids")?;
    let positions = node.optional(8).map_or_else(|| g.apply(Op::Iota(tokens), &[]), Ok)?;
    let look_up = |g: &mut Graph, table, ids| g.apply(Op::Gather(0), &[node.input(table)?, ids]);
    let (words, places) = (look_up(g, 2, ids)?, look_up(g, 3, positions)?);
    let segments = node.optional(1).map(|ids| look_up(g, 4, ids)).transpose()?;
    let sum = plus(g, words, Some(places))?;
    let sum = plus(g, sum, segments)?;
    let y = last_axis(g, node, sum, true)?.apply(g, sum, node.input(5)?, node.optional(6))?;

    let lengths = match node.optional(7) {
        Some(mask) => {
            let one = g.scalar_like(mask, 1);
            let kept = g.compare(CompareOp::Equal, mask, one)?;
            let kept = g.cast(kept, DType::I32)?;
            let counts = g.reduce(ReduceOp::Sum, kept, &[1])?;
            g.reshape(counts, [batch])?
        }
        None => g.filled(DType::I32, 0.0, &[batch])?,
    };
    Ok(vec![y, lengths, sum])
}

/// Inputs 2 to 6, the tables and the affine weights, are codes. Five scales and five zero points follow the mask.
pub fn embed_quantized(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let mut inputs: Vec<_> = (0..8).map(|index| node.optional(index)).collect();
    for (index, input) in inputs.iter_mut().enumerate().take(7).skip(2) {
        let operands = [*input, node.optional(index + 6), node.optional(index + 11)];
        *input = input.map(|_| dequantize_linear(g, &Node { inputs: &operands, ..*node })).transpose()?;
    }
    embed(g, &Node { inputs: &inputs, ..*node })
}
