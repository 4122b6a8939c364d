//! Steps that write out what the optimiser raises or folds, now and then with one thing wrong.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use ingot_graph::BinaryOp::{Add, Div, Mul, Pow, Sub};
use ingot_graph::{Axes, CompareOp, Float, Op, ReduceOp, UnaryOp, Value};
use ingot_tensor::Shape;

use crate::generator::{Generator, Step};
use crate::{images, operators};

pub const STEPS: &[Step] =
    &[silu, gelu, hard_swish, normalize, group_normalize, attention, attention, affine, affine];

/// Each constant, operand and axis of a pattern is wrong once in so many times.
const RIGHT_PER_WRONG: usize = 12;

fn nearly(g: &mut Generator, number: f32) -> f32 {
    if g.one_in(RIGHT_PER_WRONG) { number + 0.125 } else { number }
}

fn again(g: &mut Generator, x: Value) -> Value {
    if g.one_in(RIGHT_PER_WRONG) { g.peer(x) } else { x }
}

fn plus(g: &mut Generator, x: Value, addend: f32) -> Option<Value> {
    let addend = nearly(g, addend);
    g.with_scalar(Add, x, addend)
}

fn times(g: &mut Generator, x: Value, factor: f32) -> Option<Value> {
    let factor = nearly(g, factor);
    if g.one_in(2) { g.with_scalar(Mul, x, factor) } else { g.with_scalar(Div, x, factor.recip()) }
}

fn power(g: &mut Generator, x: Value, exponent: u8) -> Option<Value> {
    if g.one_in(2) {
        return g.with_scalar(Pow, x, exponent.into());
    }
    (1..exponent).try_fold(x, |product, _| g.binary(Mul, product, x))
}

/// `x × gate × factor`, in any order.
fn gated(g: &mut Generator, x: Value, gate: Value, factor: f32) -> Option<Value> {
    let mut terms = [again(g, x), gate];
    let scaled = g.rng.usize(..=terms.len());
    if let Some(term) = terms.get_mut(scaled) {
        *term = times(g, *term, factor)?;
    }
    let product = g.binary(Mul, terms[0], terms[1])?;
    if scaled == terms.len() { times(g, product, factor) } else { Some(product) }
}

fn silu(g: &mut Generator, x: Value) -> Option<Value> {
    let gate = g.unary(UnaryOp::Sigmoid, x)?;
    gated(g, x, gate, 1.0)
}

fn gelu(g: &mut Generator, x: Value) -> Option<Value> {
    let (op, argument) = if g.one_in(2) {
        (UnaryOp::Erf, times(g, x, FRAC_1_SQRT_2)?)
    } else {
        let cube = power(g, x, 3)?;
        let terms = (times(g, cube, 0.044715)?, again(g, x));
        let sum = g.binary(Add, terms.0, terms.1)?;
        (UnaryOp::Tanh, times(g, sum, FRAC_2_PI.sqrt())?)
    };
    let step = g.unary(op, argument)?;
    let gate = plus(g, step, 1.0)?;
    gated(g, x, gate, 0.5)
}

fn hard_swish(g: &mut Generator, x: Value) -> Option<Value> {
    let height = g.pick(&[1.0, 6.0]);
    let slope = times(g, x, height / 6.0)?;
    let ramp = plus(g, slope, height / 2.0)?;
    let clamp = UnaryOp::Clamp(Float(nearly(g, 0.0)), Float(nearly(g, height)));
    let gate = g.unary(clamp, ramp)?;
    gated(g, x, gate, height.recip())
}

fn normalize(g: &mut Generator, x: Value) -> Option<Value> {
    let axes = operators::axes(g, x);
    let mut deviation = x;
    if !g.one_in(3) {
        let axes = if g.one_in(RIGHT_PER_WRONG) { operators::axes(g, x) } else { axes.clone() };
        let averaged = again(g, x);
        let mean = g.apply(Op::Reduce(ReduceOp::Mean, axes), &[averaged])?;
        deviation = g.binary(Sub, x, mean)?;
    }
    let exponent = if g.one_in(RIGHT_PER_WRONG) { 4 } else { 2 };
    let squares = power(g, deviation, exponent)?;
    let variance = g.apply(Op::Reduce(ReduceOp::Mean, axes), &[squares])?;
    let radicand = plus(g, variance, 0.05)?;
    let (root, numerator) = (g.unary(UnaryOp::Sqrt, radicand)?, again(g, deviation));
    if g.one_in(2) {
        return g.binary(Div, numerator, root);
    }
    let inverse = g.unary(UnaryOp::Reciprocal, root)?;
    g.binary(Mul, numerator, inverse)
}

/// As ONNX has it: each group of a channels-first image is flattened, and perhaps scaled and shifted.
fn group_normalize(g: &mut Generator, x: Value) -> Option<Value> {
    let &[batch, _, _, channels] = &g.shape(x)[..] else { return None };
    let image = g.transpose(x, &[0, 3, 1, 2])?;
    let groups = (2..channels).find(|&groups| channels.is_multiple_of(groups)).unwrap_or(1);
    let flat = [batch, groups, g.shape(x).elements() / batch / groups];
    let y = g.reshape(image, &flat)?;
    let axis = if g.one_in(RIGHT_PER_WRONG) { 0 } else { 2 };
    let mut y =
        g.apply(Op::Normalize { axes: [axis].as_slice().into(), epsilon: Float(0.05), centre: true }, &[y])?;
    for op in [Mul, Add] {
        if g.one_in(2) {
            let last = if g.one_in(RIGHT_PER_WRONG) { flat[2] } else { 1 };
            let term = g.constant(&[1, groups, last], |value| value);
            y = g.binary(op, y, term)?;
        }
    }
    g.reshape(y, &g.shape(image))
}

fn attention(g: &mut Generator, q: Value) -> Option<Value> {
    let shape = g.shape(q);
    let (rows, columns) = (shape.len().checked_sub(2)?, shape.len() - 1);
    let (keys, width, shared) = (g.channels(), g.channels(), g.one_in(4));
    let batch: Vec<_> = shape[..rows].iter().map(|&size| if shared { 1 } else { size }).collect();
    let k = g.input(&[&batch[..], &[keys, shape[columns]]].concat());
    let v = g.input(&[&batch[..], &[keys, width]].concat());
    let k = g.transpose(k, &(0..rows).chain([columns, rows]).collect::<Axes>())?;

    let scale = |g: &mut Generator, x| if g.one_in(2) { times(g, x, 0.5) } else { Some(x) };
    let operands = [scale(g, q)?, scale(g, k)?];
    let product = g.apply(Op::MatMul, &operands)?;
    let mut scores = scale(g, product)?;
    if g.one_in(2) {
        let mask = mask(g, scores);
        scores = g.binary(Add, scores, mask)?;
    }
    let axis = if g.one_in(RIGHT_PER_WRONG) { rows } else { columns };
    let mut weights = g.apply(Op::Softmax(axis), &[scores])?;
    if g.one_in(2) {
        let is_number = g.apply(Op::Compare(CompareOp::Equal), &[weights, weights])?;
        let (is_nan, fill) = (g.unary(UnaryOp::Not, is_number)?, nearly(g, 0.0));
        let fill = g.scalar(weights, fill)?;
        weights = g.apply(Op::Select, &[is_nan, fill, weights])?;
    }
    g.apply(Op::MatMul, &[weights, v])
}

fn mask(g: &mut Generator, scores: Value) -> Value {
    let shape: Shape = g.shape(scores).iter().map(|&size| if g.one_in(3) { 1 } else { size }).collect();
    match g.rng.usize(..4) {
        0 => g.input(&shape),
        1 => g.constant(&shape, |_| 0.0),
        _ => g.constant(&shape, |value| if value < -0.5 { f32::NEG_INFINITY } else { value }),
    }
}

/// A layer, then scales and shifts along some axis, and perhaps an activation.
fn affine(g: &mut Generator, x: Value) -> Option<Value> {
    let mut y =
        g.pick::<Step>(&[images::conv, images::conv, images::conv_transpose, operators::matmul])(g, x)?;
    if g.one_in(4) {
        y = operators::reshape(g, y)?;
    }
    for _ in 0..g.rng.usize(1..=3) {
        let shape = g.shape(y);
        let axis = if g.channels_first && g.one_in(2) { 1 } else { g.axis(y) };
        let scalar = g.one_in(4);
        let along = |(other, &size)| if other == axis && !scalar { size } else { 1 };
        let shape: Shape = shape.iter().enumerate().map(along).collect();
        let term = g.constant(&shape, |value| value + 0.5f32.copysign(value));
        let op = g.pick(&[Add, Sub, Mul, Div]);
        y = if op == Sub && g.one_in(4) { g.binary(op, term, y)? } else { g.binary(op, y, term)? };
    }
    if g.one_in(2) { operators::unary(g, y) } else { Some(y) }
}
