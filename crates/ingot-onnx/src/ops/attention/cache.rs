//! Operators that carry the past of a sequence from one call to the next.

use ingot_graph::{BinaryOp, Graph, Op, Result, UnaryOp, Value, WindowAxis, ensure};
use ingot_tensor::Shape;

use super::dimensions;
use crate::ops::{Compose, Node};

pub fn tensor_scatter(g: &mut Graph, node: &Node) -> Result<Value> {
    let (cache, update) = (node.input(0)?, node.input(1)?);
    let (whole, part) = (g.shape(cache).clone(), g.shape(update).clone());
    let axis = node.axis(-2, whole.len())?;
    ensure!(axis > 0, "the axis cannot be that of the batch");
    let fits =
        part.len() == whole.len() && part[axis] <= whole[axis] && part.with_dim(axis, whole[axis]) == whole;
    ensure!(fits, "an update of {part} does not fit a cache of {whole}");

    let mut indices = g.positions(&part, axis)?;
    if let Some(starts) = node.optional(2) {
        let starts = g.lay_along(starts, 0, &part)?;
        indices = g.add(indices, starts)?;
    }
    if node.choice("mode", &[("linear", false), ("circular", true)])? {
        indices = g.with_scalar(BinaryOp::Mod, indices, whole[axis] as f64)?;
    }
    let indices = g.broadcast(indices, &part)?;
    g.apply(Op::ScatterElements(axis, None), &[cache, indices, update])
}

pub fn causal_conv(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let (x, weights) = (node.input(0)?, node.input(1)?);
    let [batch, channels, len] = dimensions(g, x, "the input")?;
    let [filters, depth, kernel] = dimensions(g, weights, "the weights")?;
    let fits = [filters, depth] == [channels, 1] && kernel > 0;
    ensure!(fits, "the weights {} do not fit {channels} channels", g.shape(weights));
    let dilation: usize = node.get_or("dilation", 1)?;
    let history = (kernel - 1).saturating_mul(dilation);

    let samples = match node.optional(3) {
        Some(past) => {
            let expected = Shape::from([batch, channels, history]);
            ensure!(*g.shape(past) == expected, "the past state must be {expected}, not {}", g.shape(past));
            g.apply(Op::Concat(2), &[past, x])?
        }
        None => g.pad_zeros(x, |axis| [if axis == 2 { history } else { 0 }, 0])?,
    };
    let state = g.narrow(samples, 2, len..len + history)?;
    let is_gated = node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    if g.shape(x).elements() == 0 {
        return Ok(vec![x, state]);
    }
    let y = g.channels_last(samples, |g, samples| {
        let weights = g.transpose(weights, &[0, 2, 1])?;
        let window = [WindowAxis { kernel, dilation, ..WindowAxis::POINT }][..].into();
        let operands: Vec<_> = [samples, weights].into_iter().chain(node.optional(2)).collect();
        g.apply(Op::Conv { window, groups: channels }, &operands)
    })?;
    Ok(vec![if is_gated { g.unary(UnaryOp::Silu, y)? } else { y }, state])
}
