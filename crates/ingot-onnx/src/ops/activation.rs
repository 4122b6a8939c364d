//! Activation functions, the softmax family and dropout.

use ingot_graph::{BinaryOp, CompareOp, Extreme, Float, Graph, Op, ReduceOp, Result, UnaryOp, Value, ensure};
use ingot_tensor::DType;

use super::math::{log1p, unary};
use super::{Compose, Lowering, Node, Operator, op, random, row};

pub const OPERATORS: &[Operator] = &[
    op("Celu", 1, celu).with("alpha").widened(),
    row("Dropout", 3, Lowering::Many(dropout))
        .with("ratio seed")
        .decided_by(&[2])
        .since(7)
        .on_host_if(|_, node| random::is_training(node), random::dropout),
    op("Elu", 1, |g, node| elu(g, node.input(0)?, node.get_or("alpha", 1.0)?, 1.0)).with("alpha").widened(),
    op("GeGLU", 2, |g, node| gated(g, node, gelu)).with("approximate").widened(),
    op("Gelu", 1, gelu).with("approximate"),
    op("Hardmax", 1, |g, node| along_axis(g, node, hardmax)).with("axis"),
    op("HardSigmoid", 1, hard_sigmoid).with("alpha beta").widened(),
    op("HardSwish", 1, |g, node| unary(g, node, UnaryOp::HardSwish)),
    op("LeakyRelu", 1, leaky_relu).with("alpha"),
    op("LogSoftmax", 1, |g, node| along_axis(g, node, log_softmax)).with("axis").widened(),
    op("Mish", 1, mish).widened(),
    op("PRelu", 2, prelu).since(7),
    op("Relu", 1, relu),
    op("Selu", 1, selu).with("alpha gamma").since(6).widened(),
    op("Shrink", 1, shrink).with("bias lambd").widened(),
    op("Sigmoid", 1, |g, node| unary(g, node, UnaryOp::Sigmoid)),
    op("Softmax", 1, |g, node| along_axis(g, node, |g, x, axis| g.apply(Op::Softmax(axis), &[x])))
        .with("axis"),
    op("Softplus", 1, |g, node| unary(g, node, UnaryOp::Softplus)),
    op("Softsign", 1, softsign).widened(),
    op("SwiGLU", 2, |g, node| gated(g, node, swish_node)).with("alpha").widened(),
    op("Swish", 1, swish_node).with("alpha").widened(),
    op("Tanh", 1, |g, node| unary(g, node, UnaryOp::Tanh)),
    op("ThresholdedRelu", 1, thresholded_relu).with("alpha").widened(),
];

fn relu(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    if g.dtype(x).is_float() { g.unary(UnaryOp::RELU, x) } else { g.with_scalar(BinaryOp::Max, x, 0) }
}

fn leaky_relu(g: &mut Graph, node: &Node) -> Result<Value> {
    unary(g, node, UnaryOp::LeakyRelu(Float(node.get_or("alpha", 0.01)?)))
}

/// `a` where `x < threshold`, else `b`.
fn below(g: &mut Graph, x: Value, threshold: f32, a: Value, b: Value) -> Result<Value> {
    let threshold = g.scalar_like(x, threshold);
    let is_below = g.compare(CompareOp::Less, x, threshold)?;
    g.select(is_below, a, b)
}

/// `a` where `x > threshold`, else `b`.
fn above(g: &mut Graph, x: Value, threshold: f32, a: Value, b: Value) -> Result<Value> {
    let threshold = g.scalar_like(x, threshold);
    let is_above = g.compare(CompareOp::Less, threshold, x)?;
    g.select(is_above, a, b)
}

fn prelu(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, slope) = (node.input(0)?, node.input(1)?);
    g.check_stretches(slope, g.shape(x))?;
    let sloped = g.mul(x, slope)?;
    below(g, x, 0.0, sloped, x)
}

fn thresholded_relu(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let zero = g.scalar_like(x, 0);
    above(g, x, node.get_or("alpha", 1.0)?, x, zero)
}

fn shrink(g: &mut Graph, node: &Node) -> Result<Value> {
    let (bias, limit): (f32, f32) = (node.get_or("bias", 0.0)?, node.get_or("lambd", 0.5)?);
    let dtype = g.dtype(node.input(0)?);
    let x = g.cast(node.input(0)?, if dtype.is_float() { dtype } else { DType::F64 })?;
    let (raised, lowered) = (g.with_scalar(BinaryOp::Add, x, bias)?, g.with_scalar(BinaryOp::Sub, x, bias)?);
    let zero = g.scalar_like(x, 0);
    let y = above(g, x, limit, lowered, zero)?;
    let y = below(g, x, -limit, raised, y)?;
    g.cast(y, dtype)
}

/// `alpha × (exp(rate × x) − 1)` where `x` is negative, else `x`.
fn elu(g: &mut Graph, x: Value, alpha: f32, rate: f64) -> Result<Value> {
    let y = g.scale(x, rate)?;
    let y = g.unary(UnaryOp::Exp, y)?;
    let y = g.with_scalar(BinaryOp::Sub, y, 1)?;
    let y = g.scale(y, alpha)?;
    below(g, x, 0.0, y, x)
}

fn celu(g: &mut Graph, node: &Node) -> Result<Value> {
    let alpha = node.get_or("alpha", 1.0)?;
    elu(g, node.input(0)?, alpha, f64::from(alpha).recip())
}

fn selu(g: &mut Graph, node: &Node) -> Result<Value> {
    let y = elu(g, node.input(0)?, node.get_or("alpha", 1.673_263_2)?, 1.0)?;
    g.scale(y, node.get_or("gamma", 1.050_701_f32)?)
}

fn hard_sigmoid(g: &mut Graph, node: &Node) -> Result<Value> {
    let y = g.scale(node.input(0)?, node.get_or("alpha", 0.2_f32)?)?;
    let y = g.with_scalar(BinaryOp::Add, y, node.get_or("beta", 0.5_f32)?)?;
    g.unary(UnaryOp::Clamp(Float(0.0), Float(1.0)), y)
}

fn softsign(g: &mut Graph, node: &Node) -> Result<Value> {
    let magnitude = unary(g, node, UnaryOp::Abs)?;
    let divisor = g.with_scalar(BinaryOp::Add, magnitude, 1)?;
    g.div(node.input(0)?, divisor)
}

fn mish(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let gate = g.chain(x, &[UnaryOp::Softplus, UnaryOp::Tanh])?;
    g.mul(x, gate)
}

fn gelu(g: &mut Graph, node: &Node) -> Result<Value> {
    unary(g, node, node.choice("approximate", &[("none", UnaryOp::Gelu), ("tanh", UnaryOp::GeluTanh)])?)
}

fn swish_node(g: &mut Graph, node: &Node) -> Result<Value> {
    swish(g, node.input(0)?, node.get_or("alpha", 1.0)?)
}

/// `x × sigmoid(alpha × x)`.
pub fn swish(g: &mut Graph, x: Value, alpha: f32) -> Result<Value> {
    if alpha == 1.0 {
        return g.unary(UnaryOp::Silu, x);
    }
    let scaled = g.scale(x, alpha)?;
    let gate = g.unary(UnaryOp::Sigmoid, scaled)?;
    g.mul(x, gate)
}

fn gated(g: &mut Graph, node: &Node, activation: fn(&mut Graph, &Node) -> Result<Value>) -> Result<Value> {
    let (gate, x) = (activation(g, node)?, node.input(1)?);
    ensure!(g.shape(gate) == g.shape(x), "the inputs differ in shape: {} and {}", g.shape(gate), g.shape(x));
    g.mul(gate, x)
}

/// Applies a function along `axis`. Before opset 13, that stands for every axis from it on.
fn along_axis(g: &mut Graph, node: &Node, f: fn(&mut Graph, Value, usize) -> Result<Value>) -> Result<Value> {
    let x = node.input(0)?;
    let shape = g.shape(x).clone();
    if node.opset >= 13 {
        return f(g, x, node.axis(-1, shape.len())?);
    }
    let axis = node.axis(1, shape.len())?;
    let rows = g.merge_axes(x, axis..shape.len())?;
    let y = f(g, rows, axis)?;
    g.reshape(y, shape)
}

pub fn log_softmax(g: &mut Graph, x: Value, axis: usize) -> Result<Value> {
    let largest = g.reduce(ReduceOp::Max, x, &[axis])?;
    let shifted = g.sub(x, largest)?;
    // The largest elements add exactly 1 each. Summing them apart keeps what the others add, however little.
    let exp = g.unary(UnaryOp::Exp, shifted)?;
    let whole = g.unary(UnaryOp::Floor, exp)?;
    let fraction = g.sub(exp, whole)?;
    let (ones, rest) =
        (g.reduce(ReduceOp::Sum, whole, &[axis])?, g.reduce(ReduceOp::Sum, fraction, &[axis])?);
    let ties = g.with_scalar(BinaryOp::Sub, ones, 1)?;
    let excess = g.add(ties, rest)?;
    let log = log1p(g, excess)?;
    g.sub(shifted, log)
}

fn hardmax(g: &mut Graph, x: Value, axis: usize) -> Result<Value> {
    let shape = g.shape(x).clone();
    if shape[axis] == 0 {
        return Ok(x);
    }
    let (largest, positions) =
        (g.apply(Op::ArgReduce(Extreme::Max, axis), &[x])?, g.positions(&shape, axis)?);
    let is_largest = g.compare(CompareOp::Equal, positions, largest)?;
    g.cast(is_largest, g.dtype(x))
}

fn dropout(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let mask_type = if node.opset >= 10 { DType::Bool } else { g.dtype(x) };
    Ok(vec![x, g.filled(mask_type, 1.0, &g.shape(x).clone())?])
}
