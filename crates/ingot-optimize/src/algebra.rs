//! Identities of elementwise arithmetic.

use ingot_graph::BinaryOp::{Add, Div, Max, Min, Mul, Pow, Sub};
use ingot_graph::rewrite::Rewriter;
use ingot_graph::{Float, Op, UnaryOp, Value};

use crate::pattern::{Pattern, parameter};

/// `x + 0`, `x − 0`, `x × 1`, `x / 1` and `x¹` are `x`.
pub fn drop_identity(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    let (op, identity) = match graph[value].op {
        Op::Binary(op @ (Add | Sub)) => (op, 0.0),
        Op::Binary(op @ (Mul | Div | Pow)) => (op, 1.0),
        _ => return None,
    };
    let (x, scalar) = graph.with_scalar(op, value)?;
    (scalar == identity).then_some(x)
}

/// Small whole powers are products. `x^½` stays, since it is not `√x` at −∞.
pub fn expand_power(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    let (x, exponent) = graph.with_scalar(Pow, value)?;
    if exponent == -1.0 && graph.dtype(x).is_float() {
        return graph.apply(Op::Unary(UnaryOp::Reciprocal), &[x]);
    }
    let mut product = |a, b| graph.apply(Op::Binary(Mul), &[a, b]);
    match exponent {
        2.0 => product(x, x),
        3.0 => product(x, x).and_then(|square| product(square, x)),
        4.0 => product(x, x).and_then(|square| product(square, square)),
        _ => None,
    }
}

/// `max(x, low)` and `min(x, high)` are clamps.
pub fn bound_to_clamp(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    let Op::Binary(op @ (Max | Min)) = graph[value].op else { return None };
    let (x, bound) = graph.with_scalar(op, value)?;
    let bound = parameter(bound, graph.dtype(x)).filter(|narrow| f64::from(narrow.0) == bound)?;
    let (low, high) =
        if op == Max { (bound, Float(f32::INFINITY)) } else { (Float(f32::NEG_INFINITY), bound) };
    graph.apply(Op::Unary(UnaryOp::Clamp(low, high)), &[x])
}

/// `clamp(clamp(x))` is one clamp, between the inner bounds as the outer clamp leaves them.
pub fn merge_clamps(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    let as_clamp = |value: Value| match graph[value].op {
        Op::Unary(UnaryOp::Clamp(low, high)) => Some((graph[value].operands[0], [low.0, high.0])),
        _ => None,
    };
    let (inner, [outer_low, outer_high]) = as_clamp(value)?;
    let (x, bounds) = as_clamp(inner)?;
    let [low, high] = bounds.map(|bound| Float(bound.max(outer_low).min(outer_high)));
    graph.apply(Op::Unary(UnaryOp::Clamp(low, high)), &[x])
}

/// A selection whose condition is the same everywhere is one of its branches.
pub fn decide_select(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    let (Op::Select, &[condition, a, b]) = (&graph[value].op, &graph[value].operands[..]) else {
        return None;
    };
    let chosen = if graph.as_uniform(condition)? == 0.0 { b } else { a };
    graph.apply(Op::Broadcast(graph.shape(value).clone()), &[chosen])
}
