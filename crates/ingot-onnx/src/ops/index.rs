//! Gathers and scatters.

use ingot_graph::{BinaryOp, CompareOp, Datum, Graph, Op, Result, Value, ensure};
use ingot_tensor::{DType, Shape};

use super::node::axis;
use super::strings::moved;
use super::{Call, Compose, Node, Operator, op};

pub const OPERATORS: &[Operator] = &[
    op("Gather", 2, |g, node| gather(g, node, Op::Gather)).with("axis").or_on_host(moved),
    op("GatherElements", 2, |g, node| gather(g, node, Op::GatherElements)).with("axis").or_on_host(moved),
    op("GatherND", 2, gather_nd).with("batch_dims").or_on_host(moved),
    op("ReverseSequence", 2, reverse_sequence).with("batch_axis time_axis").or_on_host(moved),
    op("Scatter", 3, scatter_elements).with("axis").or_on_host(scatter_strings),
    op("ScatterElements", 3, scatter_elements).with("axis reduction").or_on_host(scatter_strings),
    op("ScatterND", 3, scatter_nd).with("reduction").or_on_host(scatter_strings),
];

fn gather(g: &mut Graph, node: &Node, op: fn(usize) -> Op) -> Result<Value> {
    let x = node.input(0)?;
    g.apply(op(node.axis(0, g.rank(x))?), &[x, node.input(1)?])
}

/// [`Op::ScatterElements`] on `[x, indices, updates]`, with the node's reduction.
fn scatter(g: &mut Graph, node: &Node, axis: usize, operands: [Value; 3]) -> Result<Value> {
    if node.get("reduction")? == Some("mean") {
        return scatter_mean(g, axis, operands);
    }
    let (add, mul) = match g.dtype(operands[0]) {
        DType::Bool => (BinaryOp::Or, BinaryOp::And),
        _ => (BinaryOp::Add, BinaryOp::Mul),
    };
    let (max, min) = (BinaryOp::Max, BinaryOp::Min);
    let reductions =
        [("none", None), ("add", Some(add)), ("mul", Some(mul)), ("max", Some(max)), ("min", Some(min))];
    g.apply(Op::ScatterElements(axis, node.choice("reduction", &reductions)?), &operands)
}

/// Each element becomes the mean of itself and its updates, rounded down for integers. No sum overflows.
fn scatter_mean(g: &mut Graph, axis: usize, [x, indices, updates]: [Value; 3]) -> Result<Value> {
    let dtype = g.dtype(x);
    ensure!(
        dtype != DType::Bool && g.dtype(updates) == dtype,
        "{dtype} and {} have no mean",
        g.dtype(updates)
    );
    let wide = match dtype {
        DType::U64 => dtype,
        _ if dtype.is_float() => DType::F64,
        _ => DType::I64,
    };
    let (x, updates) = (g.cast(x, wide)?, g.cast(updates, wide)?);
    let sum = |g: &mut Graph, [x, updates]: [Value; 2]| {
        g.apply(Op::ScatterElements(axis, Some(BinaryOp::Add)), &[x, indices, updates])
    };
    let [ones, more] = [x, updates].map(|each| g.filled(wide, 1.0, &g.shape(each).clone()));
    let counts = sum(g, [ones?, more?])?;
    let divisors = g.apply(Op::GatherElements(axis), &[counts, indices])?;
    let by_count = |g: &mut Graph, op| -> Result<Value> {
        let parts = [g.binary(op, x, counts)?, g.binary(op, updates, divisors)?];
        sum(g, parts)
    };
    let mut mean = by_count(g, BinaryOp::Div)?;
    if !dtype.is_float() {
        let remainders = by_count(g, BinaryOp::Rem)?;
        let excess = g.binary(BinaryOp::Mod, remainders, counts)?;
        let multiples = g.sub(remainders, excess)?;
        let carried = g.div(multiples, counts)?;
        mean = g.add(mean, carried)?;
    }
    g.cast(mean, dtype)
}

fn scatter_strings(call: &Call) -> Result<Vec<Datum>> {
    call.choice("reduction", &[("none", ())])?;
    moved(call)
}

fn scatter_elements(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    scatter(g, node, node.axis(0, g.rank(x))?, [x, node.input(1)?, node.input(2)?])
}

/// Merges the axes of `x` that the batch and the tuples in `indices` address, and turns each tuple into one
/// index of that first axis.
fn linearize(g: &mut Graph, x: Value, indices: Value, batch: usize) -> Result<(Value, Value)> {
    let (shape, listed) = (g.shape(x).clone(), g.shape(indices).clone());
    ensure!(batch < listed.len(), "indices of shape {listed} do not hold tuples");
    let (last, tuples) = (listed.len() - 1, &listed[..listed.len() - 1]);
    let addressed = batch + listed[last];
    let fits = addressed <= shape.len() && shape[..batch] == listed[..batch];
    ensure!(fits, "indices of shape {listed} do not fit {shape}");
    let mut linear = g.scalar(DType::I64, 0.0);
    for (axis, &size) in shape[..addressed].iter().enumerate() {
        let index = if axis < batch {
            g.positions(tuples, axis)?
        } else {
            let column = g.narrow(indices, last, axis - batch..axis - batch + 1)?;
            let column = g.reshape(column, tuples)?;
            // Looking an index up among the positions resolves a negative one, and rejects one out of range.
            let positions = g.positions(&[size], 0)?;
            g.apply(Op::Gather(0), &[positions, column])?
        };
        linear = g.scale(linear, size as f64)?;
        linear = g.add(linear, index)?;
    }
    Ok((g.merge_axes(x, 0..addressed)?, g.broadcast(linear, tuples)?))
}

fn gather_nd(g: &mut Graph, node: &Node) -> Result<Value> {
    let batch = node.get_or("batch_dims", 0_i64)?;
    ensure!(batch >= 0, "batch_dims must not be negative");
    let (rows, indices) = linearize(g, node.input(0)?, node.input(1)?, batch as usize)?;
    g.apply(Op::Gather(0), &[rows, indices])
}

fn scatter_nd(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, updates) = (node.input(0)?, node.input(2)?);
    let (rows, indices) = linearize(g, x, node.input(1)?, 0)?;
    let expected = Shape::from([g.shape(indices), &g.shape(rows)[1..]].concat());
    ensure!(
        *g.shape(updates) == expected,
        "the updates must have shape {expected}, not {}",
        g.shape(updates)
    );
    let rows = g.merge_axes(rows, 1..g.rank(rows))?;
    let shape = [g.shape(indices).elements(), g.shape(rows)[1]];
    let indices = g.reshape(indices, [shape[0], 1])?;
    let operands = [rows, g.broadcast(indices, &shape)?, g.reshape(updates, shape)?];
    let y = scatter(g, node, 0, operands)?;
    g.reshape(y, g.shape(x).clone())
}

/// The lengths as int64. Looking each up makes one outside `0..=steps` an error when the graph runs.
pub fn checked_lengths(g: &mut Graph, lengths: Value, steps: usize) -> Result<Value> {
    let (lengths, possible) = (g.cast(lengths, DType::I64)?, g.apply(Op::Iota(steps + 1), &[])?);
    // A negative index would count from the end, so it is moved past the start.
    let (zero, moved) =
        (g.scalar_like(lengths, 0), g.with_scalar(BinaryOp::Sub, lengths, steps as f64 + 1.0)?);
    let is_negative = g.compare(CompareOp::Less, lengths, zero)?;
    let indices = g.select(is_negative, moved, lengths)?;
    g.apply(Op::Gather(0), &[possible, indices])
}

fn reverse_sequence(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, lens) = (node.input(0)?, node.input(1)?);
    let shape = g.shape(x).clone();
    let batch = axis(node.get_or("batch_axis", 1)?, shape.len())?;
    let time = axis(node.get_or("time_axis", 0)?, shape.len())?;
    ensure!(batch != time, "the batch and the time are both axis {time}");
    let lens = checked_lengths(g, lens, shape[time])?;
    let lens = g.lay_along(lens, batch, &shape)?;
    let (steps, last) = (g.positions(&shape, time)?, g.with_scalar(BinaryOp::Sub, lens, 1)?);
    let (is_inside, mirrored) = (g.compare(CompareOp::Less, steps, lens)?, g.sub(last, steps)?);
    let indices = g.select(is_inside, mirrored, steps)?;
    let indices = g.broadcast(indices, &shape)?;
    g.apply(Op::GatherElements(time), &[x, indices])
}
