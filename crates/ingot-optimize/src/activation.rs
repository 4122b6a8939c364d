//! Raising activations of the form `x × gate(x)`, in whatever order their arithmetic is written.

use std::array::from_fn;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
use std::iter::once;

use ingot_graph::BinaryOp::{Add, Mul};
use ingot_graph::rewrite::Rewriter;
use ingot_graph::{Graph, Op, UnaryOp, Value};

use crate::pattern::{Pattern, is_about};

/// `x × sigmoid(x)`.
pub fn silu(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    raise(graph, value, UnaryOp::Silu, |graph, gate, x| {
        (graph.as_unary(UnaryOp::Sigmoid, gate)? == x).then_some(1.0)
    })
}

/// `x × (1 + erf(x / √2)) / 2`.
pub fn gelu(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    raise(graph, value, UnaryOp::Gelu, |graph, gate, x| {
        let argument = graph.as_unary(UnaryOp::Erf, plus_one(graph, gate)?)?;
        is_cubic(graph, argument, x, [0.0, FRAC_1_SQRT_2, 0.0, 0.0]).then_some(2.0)
    })
}

/// `x × (1 + tanh(√(2/π) × (x + 0.044715 x³))) / 2`.
pub fn gelu_tanh(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    raise(graph, value, UnaryOp::GeluTanh, |graph, gate, x| {
        let argument = graph.as_unary(UnaryOp::Tanh, plus_one(graph, gate)?)?;
        let slope = FRAC_2_PI.sqrt();
        is_cubic(graph, argument, x, [0.0, slope, 0.0, 0.044715 * slope]).then_some(2.0)
    })
}

/// `x × clamp(x / 6 + 1/2, 0, 1)`, also as `x × clamp(x + 3, 0, 6) / 6`.
pub fn hard_swish(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    raise(graph, value, UnaryOp::HardSwish, |graph, gate, x| {
        let Op::Unary(UnaryOp::Clamp(low, high)) = graph[gate].op else { return None };
        let height = f64::from(high.0);
        let ramp = [height / 2.0, height / 6.0, 0.0, 0.0];
        (low.0 == 0.0 && height > 0.0 && is_cubic(graph, graph[gate].operands[0], x, ramp)).then_some(height)
    })
}

/// Replaces `x × gate / height` by `op(x)`. `height_of` recognises the gate of `x`, and says how high it rises.
fn raise(
    graph: &mut Rewriter<'_>,
    value: Value,
    op: UnaryOp,
    height_of: impl Fn(&Graph, Value, Value) -> Option<f64>,
) -> Option<Value> {
    if !matches!(graph[value].op, Op::Binary(_)) || !graph.dtype(value).is_float() {
        return None;
    }
    // The division by the height may be applied to the product or to either factor.
    let scalings = |value| once((value, 1.0)).chain(graph.as_scaled(value));
    for (product, outer) in scalings(value) {
        for (left, right) in graph.operand_orders(Mul, product) {
            for (gate, gate_scale) in scalings(right) {
                for (x, x_scale) in scalings(left).filter(|&(x, _)| graph.ty(x) == graph.ty(value)) {
                    let cancels =
                        |height| is_about(outer * gate_scale * x_scale * height, 1.0, graph.dtype(x));
                    if height_of(graph, gate, x).is_some_and(cancels) {
                        return graph.apply(Op::Unary(op), &[x]);
                    }
                }
            }
        }
    }
    None
}

fn plus_one(graph: &Graph, value: Value) -> Option<Value> {
    graph.with_scalar(Add, value).filter(|&(_, addend)| addend == 1.0).map(|(x, _)| x)
}

/// The coefficients of 1, x, x² and x³.
type Cubic = [f64; 4];

fn is_cubic(graph: &Graph, value: Value, x: Value, expected: Cubic) -> bool {
    /// Enough for any sensible way to write a cubic, and it bounds the search.
    const DEPTH: usize = 6;
    let matches = |found: Cubic| (0..4).all(|power| is_about(found[power], expected[power], graph.dtype(x)));
    cubic(graph, value, x, DEPTH).is_some_and(matches)
}

/// A value as a polynomial in `x`, if it is one of degree 3 or less within `depth` sums and products.
fn cubic(graph: &Graph, value: Value, x: Value, depth: usize) -> Option<Cubic> {
    if value == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if let Some(scalar) = graph.as_scalar(value) {
        return Some([scalar, 0.0, 0.0, 0.0]);
    }
    let term = |value| cubic(graph, value, x, depth.checked_sub(1)?);
    if let Some((inner, factor)) = graph.as_scaled(value) {
        return Some(term(inner)?.map(|coefficient| coefficient * factor));
    }
    if let Some((a, b)) = graph.as_binary(Add, value) {
        let (a, b) = (term(a)?, term(b)?);
        return Some(from_fn(|power| a[power] + b[power]));
    }
    let (a, b) = graph.as_binary(Mul, value)?;
    let (a, b) = (term(a)?, term(b)?);
    let degree = |cubic: Cubic| cubic.iter().rposition(|&coefficient| coefficient != 0.0).unwrap_or(0);
    (degree(a) + degree(b) <= 3).then(|| from_fn(|power| (0..=power).map(|i| a[i] * b[power - i]).sum()))
}
