//! Pooling, over windows and over whole images.

use ingot_graph::{
    Axes, BinaryOp, Graph, Op, PoolOp, ReduceOp, Result, UnaryOp, Value, Window, WindowAxis, ensure,
};

use super::window::{AutoPad, per_axis, reach, sliding, spatial};
use super::{Compose, Node, Operator, op};

pub const OPERATORS: &[Operator] = &[
    op("AveragePool", 1, average_pool)
        .with("auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"),
    op("GlobalAveragePool", 1, |g, node| global(g, node.input(0)?, ReduceOp::Mean)),
    op("GlobalLpPool", 1, |g, node| lp(g, node, |g, x| global(g, x, ReduceOp::Sum))).with("p").widened(),
    op("GlobalMaxPool", 1, |g, node| global(g, node.input(0)?, ReduceOp::Max)),
    op("LpPool", 1, |g, node| lp(g, node, |g, x| pool(g, node, x, PoolOp::Sum)))
        .with("auto_pad ceil_mode dilations kernel_shape p pads strides")
        .widened(),
    // `storage_order` concerns only the indices.
    op("MaxPool", 1, |g, node| pool(g, node, node.input(0)?, PoolOp::Max))
        .with("auto_pad ceil_mode dilations kernel_shape pads storage_order strides")
        .refusing("the output `Indices`"),
];

fn global(g: &mut Graph, x: Value, op: ReduceOp) -> Result<Value> {
    g.reduce(op, x, &(2..g.rank(x)).collect::<Axes>())
}

/// The `p`th root of a sum of `p`th powers.
fn lp(g: &mut Graph, node: &Node, sum: impl FnOnce(&mut Graph, Value) -> Result<Value>) -> Result<Value> {
    let p = node.get_or("p", 2_usize)? as f64;
    let magnitudes = g.unary(UnaryOp::Abs, node.input(0)?)?;
    let powers = g.with_scalar(BinaryOp::Pow, magnitudes, p)?;
    let sum = sum(g, powers)?;
    g.with_scalar(BinaryOp::Pow, sum, p.recip())
}

fn pool(g: &mut Graph, node: &Node, x: Value, op: PoolOp) -> Result<Value> {
    g.channels_last(x, |g, x| g.apply(Op::Pool(op, windows(node, &spatial(g.shape(x)))?.1), &[x]))
}

fn average_pool(g: &mut Graph, node: &Node) -> Result<Value> {
    if !node.get_or("count_include_pad", false)? {
        return pool(g, node, node.input(0)?, PoolOp::Mean);
    }
    // The declared padding counts, as zeros. What `ceil_mode` adds to it does not.
    g.channels_last(node.input(0)?, |g, x| {
        let (declared, mut window) = windows(node, &spatial(g.shape(x)))?;
        let mut zeros = vec![[0, 0]; g.rank(x)];
        for ((axis, declared), zeros) in window.iter_mut().zip(declared).zip(&mut zeros[1..]) {
            *zeros = [axis.pad[0], axis.pad[1].min(declared.pad[1])];
            axis.pad = [0, axis.pad[1] - zeros[1]];
        }
        let padded = g.pad_zeros(x, |axis| zeros[axis])?;
        g.apply(Op::Pool(PoolOp::Mean, window), &[padded])
    })
}

/// A pool's window as declared, and with the padding that `ceil_mode` implies.
fn windows(node: &Node, sizes: &[usize]) -> Result<(Window, Window)> {
    ensure!(!node.require::<&[i64]>("kernel_shape")?.is_empty(), "kernel_shape is empty");
    let declared = sliding(node, &per_axis(node, "kernel_shape", sizes.len(), 1)?, sizes)?;
    let rounds_up = node.get_or("ceil_mode", false)? && !AutoPad::of(node)?.is_same();
    let actual =
        declared.iter().zip(sizes).map(|(&axis, &size)| if rounds_up { round_up(axis, size) } else { axis });
    let actual = actual.collect();
    Ok((declared, actual))
}

/// Pads the end for a last window that hangs over it, unless that window would start in the padding.
fn round_up(axis: WindowAxis, size: usize) -> WindowAxis {
    let [before, after] = axis.pad;
    let generous = WindowAxis { pad: [before, after + axis.stride - 1], ..axis };
    let Some(mut count) = generous.count(size) else {
        return axis;
    };
    if (count - 1) * axis.stride >= before + size {
        count -= 1;
    }
    WindowAxis { pad: [before, reach(axis, count).saturating_sub(before + size)], ..axis }
}
