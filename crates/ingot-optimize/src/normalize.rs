//! Raising layer and RMS normalisation.

use ingot_graph::BinaryOp::{Add, Div, Mul, Pow, Sub};
use ingot_graph::rewrite::Rewriter;
use ingot_graph::{Axes, Graph, Op, ReduceOp, UnaryOp, Value};

use crate::pattern::{Pattern, parameter};

/// `d / √(mean(d²) + ε)`, where `d` is either `x − mean(x)` over the same axes, or anything else.
pub fn normalize(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    let (op, x) = over_square_root(graph, value).find_map(|(deviation, radicand)| {
        let (variance, epsilon) = graph.with_scalar(Add, radicand)?;
        let (squares, axes) = as_mean(graph, variance)?;
        if graph.as_binary(Mul, squares)? != (deviation, deviation) || graph.ty(deviation) != graph.ty(value)
        {
            return None;
        }
        let uncentred =
            graph.as_binary(Sub, deviation).filter(|&(x, mean)| as_mean(graph, mean) == Some((x, axes)));
        let epsilon = parameter(epsilon, graph.dtype(value)).filter(|epsilon| epsilon.0 >= 0.0)?;
        let op = Op::Normalize { axes: axes.clone(), epsilon, centre: uncentred.is_some() };
        Some((op, uncentred.map_or(deviation, |(x, _)| x)))
    })?;
    graph.apply(op, &[x])
}

/// The ways to read a value as `a / √b`.
fn over_square_root(graph: &Graph, value: Value) -> impl Iterator<Item = (Value, Value)> {
    let power = move |value, exponent| {
        graph.with_scalar(Pow, value).filter(|found| found.1 == exponent).map(|found| found.0)
    };
    let root = move |value| graph.as_unary(UnaryOp::Sqrt, value).or_else(|| power(value, 0.5));
    let inverse_root = move |value| as_reciprocal(graph, value).map_or_else(|| power(value, -0.5), root);
    let quotient = graph.as_binary(Div, value).and_then(|(a, b)| Some((a, root(b)?)));
    quotient
        .into_iter()
        .chain(graph.operand_orders(Mul, value).filter_map(move |(a, b)| Some((a, inverse_root(b)?))))
}

fn as_reciprocal(graph: &Graph, value: Value) -> Option<Value> {
    let quotient = graph.as_binary(Div, value).filter(|&(one, _)| graph.as_scalar(one) == Some(1.0));
    quotient.map(|(_, x)| x).or_else(|| graph.as_unary(UnaryOp::Reciprocal, value))
}

fn as_mean(graph: &Graph, value: Value) -> Option<(Value, &Axes)> {
    let Op::Reduce(ReduceOp::Mean, axes) = &graph[value].op else { return None };
    Some((graph[value].operands[0], axes))
}
