//! Pooling, over windows and over whole images.

use ingot_graph::{
    Axes, BinaryOp, CompareOp, Extreme, Graph, Op, PoolOp, ReduceOp, Result, UnaryOp, Value, Window,
    WindowAxis, ensure,
};
use ingot_tensor::Shape;

use super::node::sizes;
use super::window::{AutoPad, declared, per_axis, reach, sliding, spatial, transposed_size};
use super::{Compose, Lowering, Node, Operator, op, row};

pub const OPERATORS: &[Operator] = &[
    op("AveragePool", 1, average_pool)
        .with("auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"),
    op("GlobalAveragePool", 1, |g, node| global(g, node.input(0)?, ReduceOp::Mean)),
    op("GlobalLpPool", 1, |g, node| lp(g, node, |g, x| global(g, x, ReduceOp::Sum))).with("p").widened(),
    op("GlobalMaxPool", 1, |g, node| global(g, node.input(0)?, ReduceOp::Max)),
    op("LpPool", 1, |g, node| lp(g, node, |g, x| pool(g, node, x, PoolOp::Sum)))
        .with("auto_pad ceil_mode dilations kernel_shape p pads strides")
        .widened(),
    row("MaxPool", 1, Lowering::Many(max_pool))
        .with("auto_pad ceil_mode dilations kernel_shape pads storage_order strides"),
    op("MaxUnpool", 3, max_unpool).with("kernel_shape pads strides").decided_by(&[2]),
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

fn max_pool(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let y = pool(g, node, x, PoolOp::Max)?;
    if node.outputs <= 1 {
        return Ok(vec![y]);
    }
    let shape = g.shape(x).clone();
    let mut order: Axes = (0..shape.len()).collect();
    if node.get_or("storage_order", false)? {
        order[2..].reverse();
    }
    let indices = g.positions(&[shape.elements()], 0)?;
    let indices = g.reshape(indices, order.iter().map(|&axis| shape[axis]).collect::<Shape>())?;
    // Going through the axes from the last finds the first largest element of each window.
    let mut best = [x, g.transpose(indices, &order)?];
    for (axis, &window) in (2..shape.len()).zip(&windows(node, &shape[2..])?.1).rev() {
        let taps = inner_taps(g, window, shape[axis], g.shape(y)[axis])?;
        let [values, indices] = best.map(|each| g.apply(Op::Gather(axis), &[each, taps]));
        let candidates = [values?, indices?];
        let winners = g.apply(Op::ArgReduce(Extreme::Max, axis + 1), &[candidates[0]])?;
        for (best, candidates) in best.iter_mut().zip(candidates) {
            let picked = g.apply(Op::GatherElements(axis + 1), &[candidates, winners])?;
            *best = g.squeeze(picked, &[axis + 1])?;
        }
    }
    Ok(vec![y, best[1]])
}

/// For each of `count` windows, the positions of its taps that are not padding. The first fills up its row.
fn inner_taps(g: &mut Graph, window: WindowAxis, size: usize, count: usize) -> Result<Value> {
    let shape = [count, window.kernel.min(size.div_ceil(window.dilation))];
    let (index, tap) = (g.positions(&shape, 0)?, g.positions(&shape, 1)?);
    let start = g.scale_and_shift(index, window.stride as f64, -(window.pad[0] as f64))?;
    let phase = g.with_scalar(BinaryOp::Mod, start, window.dilation as f64)?;
    let first = g.binary(BinaryOp::Max, start, phase)?;
    let end = g.with_scalar(BinaryOp::Add, start, window.span() as f64)?;
    let end = g.with_scalar(BinaryOp::Min, end, size as f64)?;
    let offset = g.scale(tap, window.dilation as f64)?;
    let position = g.add(first, offset)?;
    let is_inside = g.compare(CompareOp::Less, position, end)?;
    let position = g.select(is_inside, position, first)?;
    g.with_scalar(BinaryOp::Min, position, size as f64 - 1.0)
}

fn max_unpool(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, indices) = (node.input(0)?, node.input(1)?);
    let mut shape = g.shape(x).clone();
    ensure!(
        shape.len() >= 2 && *g.shape(indices) == shape,
        "the indices {} do not fit {shape}",
        g.shape(indices)
    );
    if let Some(wanted) = node.optional_list(2, "output_shape")? {
        ensure!(wanted.len() == shape.len(), "output_shape {:?} does not fit {shape}", &wanted[..]);
        shape = sizes(&wanted, "output_shape")?;
    } else {
        let window = declared(node, &kernel_shape(node, shape.len() - 2)?)?;
        for (size, axis) in shape[2..].iter_mut().zip(window) {
            *size = transposed_size(reach(axis, *size), axis)?;
        }
    }
    let zeros = g.filled(g.dtype(x), 0.0, &shape)?;
    let [zeros, indices, x] = [zeros, indices, x].map(|each| g.merge_axes(each, 0..shape.len()));
    let y = g.apply(Op::ScatterElements(0, None), &[zeros?, indices?, x?])?;
    g.reshape(y, shape)
}

fn kernel_shape(node: &Node, rank: usize) -> Result<Shape> {
    ensure!(!node.require::<&[i64]>("kernel_shape")?.is_empty(), "kernel_shape is empty");
    per_axis(node, "kernel_shape", rank, 1)
}

/// A pool's window as declared, and with the padding that `ceil_mode` implies.
fn windows(node: &Node, sizes: &[usize]) -> Result<(Window, Window)> {
    let declared = sliding(node, &kernel_shape(node, sizes.len())?, sizes)?;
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
