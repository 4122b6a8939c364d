//! Classification losses.

use ingot_graph::{Axes, CompareOp, Graph, Op, ReduceOp, Result, UnaryOp, Value, ensure};
use ingot_tensor::{DType, Tensor};

use super::activation::log_softmax;
use super::{Compose, Lowering, Node, Operator, op, row};

pub const OPERATORS: &[Operator] = &[
    op("NegativeLogLikelihoodLoss", 3, |g, node| likelihood_loss(g, node, node.input(0)?))
        .with("ignore_index reduction")
        .widened(),
    row("SoftmaxCrossEntropyLoss", 3, Lowering::Many(cross_entropy)).with("ignore_index reduction"),
];

fn cross_entropy(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let scores = node.input(0)?;
    ensure!(g.rank(scores) >= 2, "the scores must be [batch, classes, …], not {}", g.shape(scores));
    let wide = g.as_float(scores)?;
    let log_probabilities = log_softmax(g, wide, 1)?;
    let loss = likelihood_loss(g, node, log_probabilities)?;
    Ok(vec![g.cast(loss, g.dtype(scores))?, g.cast(log_probabilities, g.dtype(scores))?])
}

fn likelihood_loss(g: &mut Graph, node: &Node, x: Value) -> Result<Value> {
    let (shape, labels) = (g.shape(x).clone(), node.input(1)?);
    let fits = shape.len() >= 2 && g.shape(labels)[..] == [&shape[..1], &shape[2..]].concat();
    ensure!(fits && g.dtype(labels).is_integer(), "the labels {} do not fit {shape}", g.ty(labels));
    let labels = g.cast(labels, DType::I64)?;
    let labels = g.merge_axes(labels, 1..1)?;
    let is_ignored = match node.get::<i64>("ignore_index")? {
        Some(ignored) => {
            let ignored = g.literal(Tensor::scalar(ignored));
            g.compare(CompareOp::Equal, labels, ignored)?
        }
        None => g.scalar(DType::Bool, 0.0),
    };
    let unless_ignored = |g: &mut Graph, values| {
        let zero = g.scalar_like(values, 0);
        g.select(is_ignored, zero, values)
    };
    let labels = unless_ignored(g, labels)?;

    let weights = match node.optional(2) {
        Some(weights) => {
            ensure!(
                g.shape(weights)[..] == [shape[1]],
                "the weights {} do not fit {shape}",
                g.shape(weights)
            );
            let weights = g.cast(weights, g.dtype(x))?;
            g.apply(Op::Gather(0), &[weights, labels])?
        }
        None => g.filled(g.dtype(x), 1.0, &shape.with_dim(1, 1))?,
    };
    let picked = g.apply(Op::GatherElements(1), &[x, labels])?;
    let weighted = g.mul(picked, weights)?;
    let losses = g.unary(UnaryOp::Neg, weighted)?;

    let total = |g: &mut Graph, values| {
        let values = unless_ignored(g, values)?;
        let sum = g.reduce(ReduceOp::Sum, values, &(0..shape.len()).collect::<Axes>())?;
        g.reshape(sum, [])
    };
    let reductions = [("mean", Some(ReduceOp::Mean)), ("sum", Some(ReduceOp::Sum)), ("none", None)];
    match node.choice("reduction", &reductions)? {
        None => {
            let losses = unless_ignored(g, losses)?;
            g.squeeze(losses, &[1])
        }
        Some(ReduceOp::Sum) => total(g, losses),
        Some(_) => {
            let (loss, weight) = (total(g, losses)?, total(g, weights)?);
            g.div(loss, weight)
        }
    }
}
