//! Normalisation.

use std::ops::Range;

use ingot_graph::{
    Axes, BinaryOp, Float, Graph, Op, PoolOp, ReduceOp, Result, UnaryOp, Value, WindowAxis, ensure,
};
use ingot_tensor::DType;

use super::node::{ascending, axes};
use super::reduce::{l1_norm, l2_norm};
use super::{Compose, Lowering, Node, Operator, op, row, unsupported};

// Statistics are never less precise than float32, whatever `stash_type` allows.
pub const OPERATORS: &[Operator] = &[
    row("BatchNormalization", 5, Lowering::Many(batch_norm))
        .with("epsilon momentum spatial training_mode")
        .since(7)
        .refusing("training before opset 14"),
    op("GroupNormalization", 3, group_norm).with("epsilon num_groups stash_type").widened(),
    op("InstanceNormalization", 3, instance_norm).with("epsilon").widened(),
    row("LayerNormalization", 3, Lowering::Many(layer_norm)).with("axis epsilon stash_type").widened(),
    op("LpNormalization", 1, lp_norm).with("axis p").widened(),
    op("LRN", 1, lrn).with("alpha beta bias size").widened(),
    op("MeanVarianceNormalization", 1, mean_variance_norm).with("axes epsilon").widened(),
    op("RMSNormalization", 2, rms_norm).with("axis epsilon stash_type"),
    // onnxruntime writes this one in the default domain, which does not have it.
    op("SimplifiedLayerNormalization", 2, rms_norm).with("axis epsilon stash_type"),
];

fn epsilon(node: &Node) -> Result<f32> {
    node.get_or("epsilon", 1e-5)
}

fn normalize(g: &mut Graph, node: &Node, x: Value, axes: Range<usize>) -> Result<Value> {
    g.apply(Op::Normalize { axes: axes.collect(), epsilon: Float(epsilon(node)?), centre: true }, &[x])
}

/// `x × scale + bias`, in the shape of `x`.
fn affine(g: &mut Graph, x: Value, scale: Value, bias: Option<Value>) -> Result<Value> {
    [scale].into_iter().chain(bias).try_for_each(|operand| g.check_stretches(operand, g.shape(x)))?;
    let scaled = g.mul(x, scale)?;
    bias.map_or(Ok(scaled), |bias| g.add(scaled, bias))
}

fn channels(g: &Graph, x: Value) -> Result<usize> {
    ensure!(g.rank(x) >= 2, "the input must be [batch, channels, …], not {}", g.shape(x));
    Ok(g.shape(x)[1])
}

/// An input with a value for each channel of `x`, typed like `x` and shaped to stretch to it.
fn per_channel(g: &mut Graph, node: &Node, index: usize, x: Value) -> Result<Value> {
    let (values, channels) = (node.input(index)?, channels(g, x)?);
    let shape = g.shape(values);
    ensure!(shape.elements() == channels, "input {index} of shape {shape} does not fit {channels} channels");
    let values = g.cast(values, g.dtype(x))?;
    g.lay_along(values, 1, &g.shape(x).clone())
}

fn channel_affine(g: &mut Graph, node: &Node, x: Value) -> Result<Value> {
    let (scale, bias) = (per_channel(g, node, 1, x)?, per_channel(g, node, 2, x)?);
    affine(g, x, scale, Some(bias))
}

/// The mean of `x`, what is left of `x` without it, and the variance.
fn moments(g: &mut Graph, x: Value, axes: &[usize]) -> Result<[Value; 3]> {
    let mean = g.reduce(ReduceOp::Mean, x, axes)?;
    let centred = g.sub(x, mean)?;
    let squares = g.mul(centred, centred)?;
    Ok([mean, centred, g.reduce(ReduceOp::Mean, squares, axes)?])
}

fn deviation(g: &mut Graph, node: &Node, variance: Value) -> Result<Value> {
    let variance = g.with_scalar(BinaryOp::Add, variance, epsilon(node)?)?;
    g.unary(UnaryOp::Sqrt, variance)
}

fn batch_norm(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    // Before opset 14, it is the outputs that ask for training.
    if node.opset < 14 && node.outputs > 1 {
        return unsupported("training mode before opset 14");
    }
    let input = node.input(0)?;
    let (mut x, rank) = (g.as_float(input)?, g.rank(input));
    if rank == 1 || rank > 1 && !node.get_or("spatial", true)? {
        x = g.merge_axes(x, 1..rank)?;
    }
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|index| per_channel(g, node, index, x));
    let (mut statistics, mut running) = ([mean?, variance?], Vec::new());
    if node.get_or("training_mode", false)? {
        let [mean, _, variance] = moments(g, x, &(0..g.rank(x)).filter(|&axis| axis != 1).collect::<Axes>())?;
        let momentum = f64::from(node.get_or("momentum", 0.9_f32)?);
        for (index, old, new) in [(3, statistics[0], mean), (4, statistics[1], variance)] {
            let (kept, added) = (g.scale(old, momentum)?, g.scale(new, 1.0 - momentum)?);
            let sum = g.add(kept, added)?;
            running.push(restore(g, sum, node.input(index)?)?);
        }
        statistics = [mean, variance];
    }
    let deviation = deviation(g, node, statistics[1])?;
    let factor = g.div(scale?, deviation)?;
    let shift = g.mul(statistics[0], factor)?;
    let offset = g.sub(bias?, shift)?;
    let y = affine(g, x, factor, Some(offset))?;
    Ok([restore(g, y, input)?].into_iter().chain(running).collect())
}

/// `y` in the type and shape of `like`.
fn restore(g: &mut Graph, y: Value, like: Value) -> Result<Value> {
    let y = g.cast(y, g.dtype(like))?;
    g.reshape(y, g.shape(like).clone())
}

fn instance_norm(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let y = normalize(g, node, x, 2..g.rank(x))?;
    channel_affine(g, node, y)
}

fn group_norm(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let (shape, channels, groups) = (g.shape(x).clone(), channels(g, x)?, node.require("num_groups")?);
    ensure!(channels.is_multiple_of(groups), "{channels} channels do not split in {groups} groups");
    let grouped = g.reshape(x, [shape[0], groups, shape[1..].iter().product::<usize>() / groups])?;
    let y = normalize(g, node, grouped, 2..3)?;
    // Opset 18 has a scale and a bias for each group, and opset 21 for each channel.
    let y = if node.opset < 21 { y } else { g.reshape(y, shape.clone())? };
    let y = channel_affine(g, node, y)?;
    g.reshape(y, shape)
}

/// Normalisation over every axis from one on.
pub struct LayerNorm {
    pub axis: usize,
    pub epsilon: f32,
    /// Without it the mean counts as 0.
    pub centre: bool,
}

impl LayerNorm {
    fn of(g: &Graph, node: &Node, centre: bool) -> Result<Self> {
        Ok(Self { axis: node.axis(-1, g.rank(node.input(0)?))?, epsilon: epsilon(node)?, centre })
    }

    /// The result has the type of `scale`.
    pub fn apply(&self, g: &mut Graph, x: Value, scale: Value, bias: Option<Value>) -> Result<Value> {
        let axes = (self.axis..g.rank(x)).collect();
        let normal =
            g.apply(Op::Normalize { axes, epsilon: Float(self.epsilon), centre: self.centre }, &[x])?;
        let normal = g.cast(normal, g.dtype(scale))?;
        affine(g, normal, scale, bias)
    }

    /// The mean and the reciprocal of the deviation.
    pub fn statistics(&self, g: &mut Graph, x: Value, dtype: DType) -> Result<[Value; 2]> {
        let axes: Axes = (self.axis..g.rank(x)).collect();
        let x = if g.dtype(x) == DType::F64 { x } else { g.cast(x, DType::F32)? };
        let [mut mean, _, mut variance] = moments(g, x, &axes)?;
        if !self.centre {
            let square = g.mul(mean, mean)?;
            (mean, variance) = (g.filled(g.dtype(x), 0.0, &g.shape(mean).clone())?, g.add(variance, square)?);
        }
        let variance = g.with_scalar(BinaryOp::Add, variance, self.epsilon)?;
        let inverse = g.chain(variance, &[UnaryOp::Sqrt, UnaryOp::Reciprocal])?;
        Ok([g.cast(mean, dtype)?, g.cast(inverse, dtype)?])
    }
}

fn layer_norm(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let (x, norm) = (node.input(0)?, LayerNorm::of(g, node, true)?);
    let mut results = vec![norm.apply(g, x, node.input(1)?, node.optional(2))?];
    if node.outputs > 1 {
        results.extend(norm.statistics(g, x, node.dtype("stash_type")?.unwrap_or(DType::F32))?);
    }
    Ok(results)
}

fn rms_norm(g: &mut Graph, node: &Node) -> Result<Value> {
    LayerNorm::of(g, node, false)?.apply(g, node.input(0)?, node.input(1)?, None)
}

fn mean_variance_norm(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let axes = match node.get_or::<&[i64]>("axes", &[0, 2, 3])? {
        [] => (0..g.rank(x)).collect(),
        listed => ascending(axes(listed, g.rank(x))?),
    };
    let [_, centred, variance] = moments(g, x, &axes)?;
    let deviation = g.unary(UnaryOp::Sqrt, variance)?;
    let divisor = g.with_scalar(BinaryOp::Add, deviation, node.get_or("epsilon", 1e-9_f32)?)?;
    g.div(centred, divisor)
}

fn lp_norm(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let axes = [node.axis(-1, g.rank(x))?];
    let norm = match node.get_or("p", 2_i64)? {
        1 => l1_norm(g, x, &axes)?,
        2 => l2_norm(g, x, &axes)?,
        p => return unsupported(format_args!("p = {p}")),
    };
    let (unit, zero) = (g.div(x, norm)?, g.scalar_like(x, 0));
    g.select_equal(norm, 0.0, zero, unit)
}

fn lrn(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, size): (_, usize) = (node.input(0)?, node.require("size")?);
    channels(g, x)?;
    // To a pool, `[batch, channels, pixels]` is an image whose one spatial axis is the channels.
    let squares = g.mul(x, x)?;
    let squares = g.merge_axes(squares, 2..g.rank(x))?;
    let window = WindowAxis { kernel: size, pad: [(size - 1) / 2, size / 2], ..WindowAxis::POINT };
    let sums = g.apply(Op::Pool(PoolOp::Sum, [window][..].into()), &[squares])?;
    let sums = g.reshape(sums, g.shape(x).clone())?;
    let base = g.scale(sums, f64::from(node.get_or("alpha", 1e-4_f32)?) / size as f64)?;
    let base = g.with_scalar(BinaryOp::Add, base, node.get_or("bias", 1_f32)?)?;
    let divisor = g.with_scalar(BinaryOp::Pow, base, node.get_or("beta", 0.75_f32)?)?;
    g.div(x, divisor)
}
