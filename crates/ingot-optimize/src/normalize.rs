//! Raising layer and RMS normalisation, and keeping group normalisation channels-last.

use ingot_graph::BinaryOp::{Add, Div, Mul, Pow, Sub};
use ingot_graph::rewrite::Rewriter;
use ingot_graph::{Axes, Graph, Op, ReduceOp, UnaryOp, Value};
use ingot_tensor::Shape;
use smallvec::SmallVec;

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

/// Group normalisation flattens each group of a channels-first image, and so needs the image transposed. If it only
/// splits the channels instead, the transpose sinks past it. Each group may then be scaled and shifted.
pub fn group_normalize(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    let mut flat = graph.as_reshape(value)?;
    let mut steps = SmallVec::<[_; 2]>::new();
    for op in [Add, Mul] {
        let for_each_group =
            |&(x, term): &_| graph.ty(x) == graph.ty(flat) && graph.shape(term).last() == Some(&1);
        if let Some((x, term)) = graph.operand_orders(op, flat).find(for_each_group) {
            steps.push((op, term));
            flat = (graph.uses(flat) == 1).then_some(x)?;
        }
    }
    let Op::Normalize { ref axes, epsilon, centre } = graph[flat].op else { return None };
    let image = graph.as_reshape(graph[flat].operands[0])?;
    graph.as_transpose(image)?;
    let (&[batch, groups, _], &[images, channels, ref space @ ..]) =
        (&graph.shape(flat)[..], &graph.shape(image)[..])
    else {
        return None;
    };
    if axes[..] != [2] || batch != images || !channels.is_multiple_of(groups) || graph.uses(flat) != 1 {
        return None;
    }
    let split: Shape = [batch, groups, channels.checked_div(groups)?].iter().chain(space).copied().collect();
    let rank = split.len();
    let grouped = graph.apply(Op::Reshape(split), &[image])?;
    let mut y = graph.apply(Op::Normalize { axes: (2..rank).collect(), epsilon, centre }, &[grouped])?;
    for (op, term) in steps.into_iter().rev() {
        // With an element for each channel, the term is one plain row beside channels-last pixels.
        let shape: Shape = (0..rank).map(|axis| *graph.shape(term).get(axis).unwrap_or(&1)).collect();
        let stretched = shape.with_dim(1, groups).with_dim(2, channels / groups);
        let term = graph.apply(Op::Reshape(shape), &[term])?;
        let term = graph.apply(Op::Broadcast(stretched), &[term])?;
        y = graph.apply(Op::Binary(op), &[y, term])?;
    }
    graph.apply(Op::Reshape(graph.shape(value).clone()), &[y])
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
