//! Steps that add about one operator.

use ingot_graph::BinaryOp::{Add, Div, Max, Min, Mul, Pow, Sub};
use ingot_graph::{Axes, CompareOp, Float, Op, PadMode, ReduceOp, SliceAxis, UnaryOp, Value};
use ingot_tensor::{Shape, Tensor};

use crate::generator::{Generator, Step};

pub const STEPS: &[Step] = &[
    unary, unary, binary, binary, scalar, select, lanes, lanes, matmul, matmul, transpose, transpose,
    reshape, reshape, slice, pad, concat, gather,
];

pub fn unary(g: &mut Generator, x: Value) -> Option<Value> {
    use UnaryOp::*;
    let (clamp, leaky) = (Clamp(Float(-0.5), Float(0.75)), LeakyRelu(Float(0.1)));
    let op = g.pick(&[
        UnaryOp::RELU,
        clamp,
        leaky,
        Abs,
        Neg,
        Exp,
        Sin,
        Tanh,
        Erf,
        Sigmoid,
        Softplus,
        Silu,
        Gelu,
        GeluTanh,
        HardSwish,
    ]);
    g.unary(op, x)
}

fn binary(g: &mut Generator, x: Value) -> Option<Value> {
    let shape = g.shape(x);
    let narrow: Shape = shape.iter().map(|&size| if g.one_in(2) { 1 } else { size }).collect();
    let other = match g.rng.usize(..5) {
        0 => g.constant(&narrow, |value| value),
        1 => g.input(&narrow),
        2 => {
            let input = g.input(&narrow);
            g.apply(Op::Broadcast(shape), &[input])?
        }
        _ => g.peer(x),
    };
    let op = g.pick(&[Add, Add, Sub, Mul, Max, Min]);
    g.binary(op, x, other)
}

fn scalar(g: &mut Generator, x: Value) -> Option<Value> {
    let mut y = x;
    for _ in 0..g.rng.usize(1..=2) {
        let (op, numbers) = g.pick(&[
            (Add, [0.0, 1.0, -0.5]),
            (Sub, [0.0, 1.0, 0.5]),
            (Mul, [1.0, -1.0, 2.0]),
            (Div, [1.0, -1.0, 0.5]),
            (Pow, [2.0, 3.0, 4.0]),
            (Max, [0.0, -0.5, 0.5]),
            (Min, [0.25, 0.5, 6.0]),
        ]);
        let number = g.pick(&numbers);
        y = g.with_scalar(op, y, number)?;
    }
    Some(y)
}

/// The branches meet where the condition changes, so rounding cannot make the result jump.
fn select(g: &mut Generator, x: Value) -> Option<Value> {
    let other = g.peer(x);
    let compared = if g.one_in(2) {
        [x, other]
    } else {
        let threshold = g.pick(&[-2.0, 0.0, 2.0]);
        [g.constant(&g.shape(x), |value| value), g.scalar(x, threshold)?]
    };
    let condition = g.apply(Op::Compare(CompareOp::Less), &compared)?;
    g.apply(Op::Select, &[condition, x, other])
}

pub fn axes(g: &mut Generator, x: Value) -> Axes {
    let chosen = [g.axis(x), g.axis(x)];
    (0..g.shape(x).len()).filter(|axis| chosen.contains(axis)).collect()
}

fn lanes(g: &mut Generator, x: Value) -> Option<Value> {
    let op = match g.rng.usize(..4) {
        0 => Op::Softmax(g.axis(x)),
        1 => Op::Normalize { axes: axes(g, x), epsilon: Float(0.05), centre: !g.one_in(3) },
        _ => Op::Reduce(g.pick(&[ReduceOp::Sum, ReduceOp::Mean, ReduceOp::Max, ReduceOp::Min]), axes(g, x)),
    };
    g.apply(op, &[x])
}

pub fn matmul(g: &mut Generator, x: Value) -> Option<Value> {
    let (shape, columns) = (g.shape(x), g.channels());
    let [batch @ .., _, depth] = &shape[..] else { return None };
    let batched = g.one_in(3);
    let batch = batch.iter().map(|&size| if batched && !g.one_in(4) { size } else { 1 });
    let shape: Shape = batch.chain([*depth, columns]).collect();
    let mut operands = vec![x, if g.one_in(4) { g.input(&shape) } else { g.weights(&shape, *depth) }];
    if g.one_in(2) {
        operands.push(g.constant(&[columns], |bias| bias));
    }
    g.apply(Op::MatMul, &operands)
}

fn transpose(g: &mut Generator, x: Value) -> Option<Value> {
    let mut order: Vec<_> = (0..g.shape(x).len()).collect();
    g.rng.shuffle(&mut order);
    g.transpose(x, &order)
}

/// Splits an axis, joins two, or both.
pub fn reshape(g: &mut Generator, x: Value) -> Option<Value> {
    let mut shape = g.shape(x).to_vec();
    for _ in 0..g.rng.usize(1..=2) {
        let axis = g.rng.usize(..shape.len());
        if axis > 0 && (shape.len() > 4 || g.one_in(2)) {
            shape[axis - 1] *= shape.remove(axis);
        } else if shape.len() <= 4 {
            let divisors: Vec<_> =
                (1..=shape[axis]).filter(|&part| shape[axis].is_multiple_of(part)).collect();
            let part = g.pick(&divisors);
            shape[axis] /= part;
            shape.insert(axis, part);
        }
    }
    g.reshape(x, &shape)
}

fn slice(g: &mut Generator, x: Value) -> Option<Value> {
    let shape = g.shape(x);
    let parts = shape.iter().map(|&size| {
        let (skipped, step) =
            if g.one_in(2) { (0, 1) } else { (g.rng.usize(..=size / 2), g.pick(&[1, 1, 2, -1])) };
        let len = (size - skipped).div_ceil(isize::unsigned_abs(step));
        SliceAxis { start: if step < 0 { size - 1 } else { skipped }, len, step }
    });
    let op = Op::Slice(parts.collect());
    g.apply(op, &[x])
}

fn pad(g: &mut Generator, x: Value) -> Option<Value> {
    let pads = g.shape(x).iter().map(|_| [(); 2].map(|()| g.pick(&[0, 0, 0, 1, 2]))).collect();
    match g.pick(&[PadMode::Constant, PadMode::Reflect, PadMode::Edge, PadMode::Wrap]) {
        PadMode::Constant => {
            let fill = g.constant(&[], |fill| fill);
            g.apply(Op::Pad(PadMode::Constant, pads), &[x, fill])
        }
        mode => g.apply(Op::Pad(mode, pads), &[x]),
    }
}

fn concat(g: &mut Generator, x: Value) -> Option<Value> {
    let axis = g.axis(x);
    let mut parts = vec![x];
    for _ in 0..g.rng.usize(1..=2) {
        parts.push(match g.rng.usize(..3) {
            0 => g.constant(&g.shape(x).with_dim(axis, 2), |value| value),
            1 => unary(g, x)?,
            _ => g.peer(x),
        });
    }
    g.rng.shuffle(&mut parts);
    g.apply(Op::Concat(axis), &parts)
}

fn gather(g: &mut Generator, x: Value) -> Option<Value> {
    let axis = g.axis(x);
    let size = g.shape(x)[axis] as i64;
    let indices: Vec<_> = (0..g.rng.usize(1..=5)).map(|_| g.rng.i64(-size..size)).collect();
    let indices = g.literal(Tensor::vector(&indices));
    g.apply(Op::Gather(axis), &[x, indices])
}
