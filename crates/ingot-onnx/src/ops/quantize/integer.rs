//! Matrix products and convolutions of codes, summed exactly in int32.

use ingot_graph::{Graph, Result, Value, ensure};
use ingot_tensor::{DType, Shape};

use super::linear::{centred, round_to_codes};
use crate::ops::conv::conv;
use crate::ops::matrix::matmul;
use crate::ops::{Compose, Node, unsupported};

pub fn matmul_integer(g: &mut Graph, node: &Node) -> Result<Value> {
    integer_matmul(g, (node.input(0)?, node.optional(2)), (node.input(1)?, node.optional(3)))
}

/// The product of two matrices of codes, each with its zero point: one for all, or per row of `a` and column of `b`.
pub fn integer_matmul(
    g: &mut Graph,
    (a, a_zero): (Value, Option<Value>),
    (b, b_zero): (Value, Option<Value>),
) -> Result<Value> {
    let a_zero = a_zero.map(|zero| per_row(g, zero)).transpose()?;
    let b_zero = b_zero.map(|zero| per_column(g, zero)).transpose()?;
    let (a, b) = (integers(g, a, a_zero)?, integers(g, b, b_zero)?);
    matmul(g, a, b)
}

pub fn qlinear_matmul(g: &mut Graph, node: &Node) -> Result<Value> {
    let sums = integer_matmul(g, (node.input(0)?, node.optional(2)), (node.input(3)?, node.optional(5)))?;
    let scales = [per_row(g, node.input(1)?)?, per_column(g, node.input(4)?)?];
    requantize(g, node, sums, scales)
}

pub fn conv_integer(g: &mut Graph, node: &Node) -> Result<Value> {
    integer_conv(g, node, (node.input(0)?, node.optional(2)), (node.input(1)?, node.optional(3)), None)
}

pub fn qlinear_conv(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, weights) = ((node.input(0)?, node.optional(2)), (node.input(3)?, node.optional(5)));
    let sums = integer_conv(g, node, x, weights, node.optional(8))?;
    let scales = [single(g, node.input(1)?)?, along(g, node.input(4)?, 1, g.rank(sums))?];
    requantize(g, node, sums, scales)
}

/// The zero points are subtracted first, so that padding stands for a real zero.
fn integer_conv(
    g: &mut Graph,
    node: &Node,
    (x, x_zero): (Value, Option<Value>),
    (weights, weight_zero): (Value, Option<Value>),
    bias: Option<Value>,
) -> Result<Value> {
    let x_zero = x_zero.map(|zero| single(g, zero)).transpose()?;
    let weight_zero = weight_zero.map(|zero| along(g, zero, 0, g.rank(weights))).transpose()?;
    let inputs = [Some(integers(g, x, x_zero)?), Some(integers(g, weights, weight_zero)?), bias];
    conv(g, &Node { inputs: &inputs, ..*node })
}

fn integers(g: &mut Graph, codes: Value, zero: Option<Value>) -> Result<Value> {
    match g.dtype(codes) {
        DType::I8 | DType::U8 => centred(g, codes, zero, DType::I32),
        other => unsupported(format_args!("an operand of type {other}")),
    }
}

/// The codes of `sums × scales` under the scale and the zero point in inputs 6 and 7.
fn requantize(g: &mut Graph, node: &Node, sums: Value, scales: [Value; 2]) -> Result<Value> {
    let (y_scale, zero) = (single(g, node.input(6)?)?, single(g, node.input(7)?)?);
    let [a, b, y] = [scales[0], scales[1], y_scale].map(|scale| g.cast(scale, DType::F32));
    let product = g.mul(a?, b?)?;
    let factor = g.div(product, y?)?;
    g.check_stretches(factor, g.shape(sums))?;
    let sums = g.cast(sums, DType::F32)?;
    let steps = g.mul(sums, factor)?;
    round_to_codes(g, steps, Some(zero), g.dtype(zero))
}

fn single(g: &mut Graph, x: Value) -> Result<Value> {
    ensure!(g.shape(x).elements() == 1, "expected one scale or zero point, not {}", g.ty(x));
    g.reshape(x, [])
}

/// One parameter, or a vector of them, shaped to stretch along an axis.
fn along(g: &mut Graph, x: Value, axis: usize, rank: usize) -> Result<Value> {
    match g.shape(x)[..] {
        [len] if len > 1 && axis < rank => g.reshape(x, Shape::from(vec![1; rank]).with_dim(axis, len)),
        _ => single(g, x),
    }
}

fn per_row(g: &mut Graph, x: Value) -> Result<Value> {
    if g.rank(x) < 2 { along(g, x, 0, 2) } else { Ok(x) }
}

/// Parameters of the right-hand matrix, shaped to stretch to it and to the product.
pub fn per_column(g: &mut Graph, x: Value) -> Result<Value> {
    if g.rank(x) < 2 { along(g, x, 0, 1) } else { Ok(x) }
}
