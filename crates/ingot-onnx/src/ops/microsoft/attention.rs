//! Attention, with the projections or biases that come before it.

use std::ops::Range;

use ingot_graph::{BinaryOp, CompareOp, Error, Graph, Op, Result, UnaryOp, Value, ensure};
use ingot_tensor::DType;

use super::plus;
use super::products::Quantized;
use crate::ops::attention::{Heads, Mask, dimensions, merge_heads, split_heads};
use crate::ops::node::sizes;
use crate::ops::{Compose, Node, unsupported, working_type};

pub fn attention(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let (x, weights) = (node.input(0)?, node.input(1)?);
    dimensions::<2>(g, weights, "the weights")?;
    let projected = g.matmul(x, weights)?;
    let projected = plus(g, projected, node.optional(2))?;
    self_attention(g, node, projected, [3, 4, 5].map(|index| node.optional(index)))
}

pub fn quantized(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let (x, weights) = (Quantized::from_inputs(node, [0, 3, 6])?, Quantized::from_inputs(node, [1, 4, 7])?);
    let projected = x.times(g, weights, node.optional(2))?;
    self_attention(g, node, projected, [node.optional(5), node.optional(8), None])
}

/// Attention on queries, keys and values that lie side by side. The past and the present stack keys on values.
fn self_attention(
    g: &mut Graph,
    node: &Node,
    projected: Value,
    [padding, past, bias]: [Option<Value>; 3],
) -> Result<Vec<Value>> {
    for option in ["do_rotary", "past_present_share_buffer"] {
        if node.get_or(option, false)? {
            return unsupported(option);
        }
    }
    let [_, _, width] = dimensions(g, projected, "the input")?;
    let widths = match node.get("qkv_hidden_sizes")? {
        Some(listed) => sizes(listed, "qkv_hidden_sizes")?,
        None => [width / 3; 3].into(),
    };
    let [q, k, v] = thirds(&widths, width)?.map(|columns| {
        let part = g.narrow(projected, 2, columns)?;
        split_heads(g, part, node.require("num_heads")?)
    });
    let new = Heads { q: q?, k: k?, v: v? };

    let mut earlier = |index: usize| {
        let Some(past) = past else { return Ok(None) };
        ensure!(dimensions::<5>(g, past, "the past")?[0] == 2, "the past must stack keys on values");
        let part = g.narrow(past, 0, index..index + 1)?;
        g.squeeze(part, &[0]).map(Some)
    };
    let past = [earlier(0)?, earlier(1)?];
    let (y, present) = attend(g, node, new, past, padding, bias)?;
    if node.outputs <= 1 {
        return Ok(vec![y]);
    }
    let layers = [g.with_rank(present.k, 5)?, g.with_rank(present.v, 5)?];
    Ok(vec![y, g.apply(Op::Concat(0), &layers)?])
}

pub fn multi_head(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let (q, Some(k), Some(v)) = (node.input(0)?, node.optional(1), node.optional(2)) else {
        return unsupported("packing queries, keys or values in one input");
    };
    let (parts, mut biases) = ([q, k, v], [None; 3]);
    let heads: usize = node.require("num_heads")?;
    if let Some(bias) = node.optional(3) {
        let [width] = dimensions(g, bias, "the bias")?;
        let [_, _, first] = dimensions(g, q, "the queries")?;
        let ranges = thirds(&[first, first, width.saturating_sub(2 * first)], width)?;
        for (slot, range) in biases.iter_mut().zip(ranges) {
            *slot = Some(g.narrow(bias, 0, range)?);
        }
    }
    // Keys and values that are already split come from a cache, and have their biases.
    let [q, k, v] = [0, 1, 2].map(|index| {
        if index > 0 && g.rank(parts[index]) == 4 {
            return Ok(parts[index]);
        }
        let part = plus(g, parts[index], biases[index])?;
        split_heads(g, part, heads)
    });
    let (new, past) = (Heads { q: q?, k: k?, v: v? }, [node.optional(6), node.optional(7)]);
    let (y, present) = attend(g, node, new, past, node.optional(4), node.optional(5))?;
    Ok(vec![y, present.k, present.v])
}

/// The columns of the queries, the keys and the values.
fn thirds(widths: &[usize], total: usize) -> Result<[Range<usize>; 3]> {
    match *widths {
        [q, k, v] if q.saturating_add(k).saturating_add(v) == total => Ok([0..q, q..q + k, q + k..total]),
        _ => Err(Error::Invalid(format!("{total} columns do not split in three of {widths:?}"))),
    }
}

/// The result with its heads merged, and the keys and values of all tokens so far.
fn attend(
    g: &mut Graph,
    node: &Node,
    new: Heads,
    past: [Option<Value>; 2],
    padding: Option<Value>,
    bias: Option<Value>,
) -> Result<(Value, Heads)> {
    let heads = new.after(g, past)?;
    let shape = heads.scores_shape(g)?;
    // The filter value may be beyond float16, where it would make NaN of a row that is all padding.
    let dtype = g.dtype(heads.q);
    let (wide, mut mask) = (heads.cast(g, working_type(dtype))?, Mask::new(shape, working_type(dtype)));
    if let Some(padding) = padding {
        let allowed = unpadded(g, &mask, padding, shape[0])?;
        mask.allow(g, allowed, node.get_or("mask_filter_value", -10_000_f32)?.into())?;
    }
    bias.map(|bias| mask.add(g, bias)).transpose()?;
    if node.get_or("unidirectional", false)? && shape[2] > 1 {
        let start = g.scalar(DType::I64, past[0].map_or(0, |past| g.shape(past)[2]) as f64);
        mask.window(g, start, [None, Some(0)])?;
    }
    let scale = node.get::<f32>("scale")?.filter(|&scale| scale != 0.0).unwrap_or(heads.default_scale(g));
    let y = wide.attend(g, scale, mask.bias)?;
    let y = g.cast(y, dtype)?;
    Ok((merge_heads(g, y)?, heads))
}

/// Where a key is not padding, given each item's end, its end and start, or a flag for each key.
fn unpadded(g: &mut Graph, mask: &Mask, padding: Value, batch: usize) -> Result<Value> {
    let before = |g: &mut Graph, first: usize| {
        let positions = g.narrow(padding, 0, first..first + batch)?;
        let positions = mask.per_item(g, positions)?;
        mask.keys_before(g, positions)
    };
    let flags = match g.shape(padding)[..] {
        [len] if len == batch => return before(g, 0),
        [len] if len == 2 * batch => {
            let (before_end, before_start) = (before(g, 0)?, before(g, batch)?);
            let from_start = g.unary(UnaryOp::Not, before_start)?;
            return g.binary(BinaryOp::And, before_end, from_start);
        }
        [items, keys] => g.reshape(padding, [items, 1, 1, keys])?,
        [items, queries, keys] => g.reshape(padding, [items, 1, queries, keys])?,
        _ => return unsupported(format_args!("a mask of shape {}", g.shape(padding))),
    };
    let zero = g.scalar_like(flags, 0);
    g.compare(CompareOp::Less, zero, flags)
}
