//! Raising scaled dot-product attention.

use ingot_graph::rewrite::Rewriter;
use ingot_graph::{Axes, BinaryOp, CompareOp, Op, UnaryOp, Value};
use smallvec::SmallVec;

use crate::pattern::{Pattern, parameter};

/// `softmax(scale × q·kᵀ + mask)·v`. Nothing else may read the scores or weights, or they would be computed twice.
pub fn attention(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    let (weights, v) = as_product(graph, value)?;
    let guarded = without_nan_guard(graph, private(graph, weights)?);
    let softmax = guarded.unwrap_or(weights);
    let rank = graph.shape(value).len();
    if graph[softmax].op != Op::Softmax(rank - 1) {
        return None;
    }
    let masked = private(graph, graph[softmax].operands[0])?;
    let candidates = graph.operand_orders(BinaryOp::Add, masked).map(|(scores, mask)| (scores, Some(mask)));
    let (Scores { q, k_transposed, scale }, mask) = candidates
        .chain([(masked, None)])
        .filter(|&(scores, _)| graph.ty(scores) == graph.ty(weights))
        .find_map(|(scores, mask)| Some((as_scores(graph, scores)?, mask)))?;
    if graph.shape(q)[..rank - 2] != graph.shape(value)[..rank - 2] {
        return None;
    }

    let (q, q_scale) = unscaled(graph, q, VIEWS_OVER_SCALE).unwrap_or((q, 1.0));
    let (k_transposed, k_scale) =
        unscaled(graph, k_transposed, VIEWS_OVER_SCALE).unwrap_or((k_transposed, 1.0));
    let scale =
        parameter(scale * q_scale * k_scale, graph.dtype(value)).filter(|scale| scale.0.is_normal())?;
    let swap: Axes = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
    let k = graph.apply(Op::Transpose(swap), &[k_transposed])?;
    let mask = mask.filter(|&mask| graph.as_uniform(mask) != Some(0.0));
    let operands: SmallVec<[Value; 4]> = [q, k, v].into_iter().chain(mask).collect();
    graph.apply(Op::Attention { scale, zero_nan_weights: guarded.is_some() }, &operands)
}

/// A scale may be applied before the heads are split off, which takes a reshape and a transpose.
const VIEWS_OVER_SCALE: usize = 2;

struct Scores {
    q: Value,
    k_transposed: Value,
    scale: f64,
}

fn as_scores(graph: &Rewriter<'_>, value: Value) -> Option<Scores> {
    let (product, scale) = graph.as_scaled(private(graph, value)?).unwrap_or((value, 1.0));
    let (q, k_transposed) = as_product(graph, private(graph, product)?)?;
    Some(Scores { q, k_transposed, scale })
}

/// A matrix product without a bias.
fn as_product(graph: &Rewriter<'_>, value: Value) -> Option<(Value, Value)> {
    let (Op::MatMul, &[a, b]) = (&graph[value].op, &graph[value].operands[..]) else { return None };
    Some((a, b))
}

fn private(graph: &Rewriter<'_>, value: Value) -> Option<Value> {
    (graph.uses(value) == 1).then_some(value)
}

/// The `w` of `select(not(w == w), 0, w)`, if nothing else reads it.
fn without_nan_guard(graph: &Rewriter<'_>, value: Value) -> Option<Value> {
    let (Op::Select, &[is_nan, zero, w]) = (&graph[value].op, &graph[value].operands[..]) else {
        return None;
    };
    let is_number = &graph[private(graph, graph.as_unary(UnaryOp::Not, private(graph, is_nan)?)?)?];
    let tests_w = is_number.op == Op::Compare(CompareOp::Equal) && is_number.operands[..] == [w, w];
    (tests_w && graph.as_scalar(zero) == Some(0.0) && graph.uses(w) == 3).then_some(w)
}

/// Takes a scalar factor out of a value, from under at most `views` reshapes and transposes.
fn unscaled(graph: &mut Rewriter<'_>, value: Value, views: usize) -> Option<(Value, f64)> {
    let node = &graph[private(graph, value)?];
    if !matches!(node.op, Op::Reshape(_) | Op::Transpose(_)) {
        return graph.as_scaled(value);
    }
    let (view, beneath) = (node.op.clone(), node.operands[0]);
    let (x, scale) = unscaled(graph, beneath, views.checked_sub(1)?)?;
    Some((graph.apply(view, &[x])?, scale))
}
