//! Reductions, running sums and selection along an axis.

use ingot_graph::{Axes, Datum, Extreme, Graph, Op, ReduceOp, Result, UnaryOp, Value, ensure};
use ingot_tensor::{DType, Element};

use super::arrays::{around, cast, result_as};
use super::node::{ascending, axis};
use super::{Call, Compose, Lowering, Node, Operator, host, op, row};

pub const OPERATORS: &[Operator] = &[
    op("ArgMax", 1, |g, node| arg_reduce(g, node, Extreme::Max)).with("axis keepdims select_last_index"),
    op("ArgMin", 1, |g, node| arg_reduce(g, node, Extreme::Min)).with("axis keepdims select_last_index"),
    host("CumProd", 2, cum_prod).with("exclusive reverse"),
    op("CumSum", 2, cum_sum).with("exclusive reverse").decided_by(&[1]),
    host("LogCumSumExp", 1, log_cum_sum_exp).with("axis"),
    reduction("ReduceL1", |g, node| reduce(g, node, l1_norm)),
    reduction("ReduceL2", |g, node| reduce_as_float(g, node, l2_norm)).widened(),
    reduction("ReduceLogSum", |g, node| reduce_as_float(g, node, log_sum)).widened(),
    reduction("ReduceLogSumExp", |g, node| reduce_as_float(g, node, log_sum_exp)).widened(),
    reduction("ReduceMax", |g, node| plain(g, node, ReduceOp::Max)),
    reduction("ReduceMean", |g, node| plain(g, node, ReduceOp::Mean)),
    reduction("ReduceMin", |g, node| plain(g, node, ReduceOp::Min)),
    reduction("ReduceProd", |g, node| plain(g, node, ReduceOp::Product)),
    reduction("ReduceSum", |g, node| plain(g, node, ReduceOp::Sum)),
    reduction("ReduceSumSquare", |g, node| reduce(g, node, sum_square)).widened(),
    // Results are always sorted, which `sorted = 0` allows.
    row("TopK", 2, Lowering::Many(top_k)).with("axis k largest sorted").decided_by(&[1]),
];

const fn reduction(name: &'static str, lower: fn(&mut Graph, &Node) -> Result<Value>) -> Operator {
    op(name, 2, lower).with("axes keepdims noop_with_empty_axes").decided_by(&[1])
}

/// A way to fold `x` along ascending axes, which stay with size 1.
trait Fold: FnOnce(&mut Graph, Value, &[usize]) -> Result<Value> {}

impl<F: FnOnce(&mut Graph, Value, &[usize]) -> Result<Value>> Fold for F {}

fn reduce(g: &mut Graph, node: &Node, fold: impl Fold) -> Result<Value> {
    let x = node.input(0)?;
    let (rank, listed) = (g.rank(x), node.optional_list(1, "axes")?.unwrap_or_default());
    let axes: Axes = if listed.is_empty() && !node.get_or("noop_with_empty_axes", false)? {
        (0..rank).collect()
    } else {
        ascending(listed.iter().map(|&each| axis(each, rank)).collect::<Result<_>>()?)
    };
    let y = fold(g, x, &axes)?;
    keep_dims(g, node, y, &axes)
}

fn keep_dims(g: &mut Graph, node: &Node, y: Value, axes: &[usize]) -> Result<Value> {
    if node.get_or("keepdims", true)? { Ok(y) } else { g.squeeze(y, axes) }
}

fn plain(g: &mut Graph, node: &Node, op: ReduceOp) -> Result<Value> {
    reduce(g, node, |g: &mut Graph, x, axes: &[usize]| g.reduce(op, x, axes))
}

/// A reduction that takes a root or a logarithm, for which integers pass through float64.
fn reduce_as_float(g: &mut Graph, node: &Node, fold: impl Fold) -> Result<Value> {
    reduce(g, node, |g: &mut Graph, x, axes: &[usize]| {
        let dtype = g.dtype(x);
        let x = g.cast(x, if dtype.is_float() { dtype } else { DType::F64 })?;
        let y = fold(g, x, axes)?;
        g.cast(y, dtype)
    })
}

pub fn l1_norm(g: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    let magnitudes = g.unary(UnaryOp::Abs, x)?;
    g.reduce(ReduceOp::Sum, magnitudes, axes)
}

pub fn l2_norm(g: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    let sum = sum_square(g, x, axes)?;
    g.unary(UnaryOp::Sqrt, sum)
}

fn sum_square(g: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    let squares = g.mul(x, x)?;
    g.reduce(ReduceOp::Sum, squares, axes)
}

fn log_sum(g: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    let sum = g.reduce(ReduceOp::Sum, x, axes)?;
    g.unary(UnaryOp::Log, sum)
}

fn log_sum_exp(g: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    // Shifting by the largest element prevents overflow, but shifting by an infinity would make NaN.
    let largest = g.reduce(ReduceOp::Max, x, axes)?;
    let (magnitude, zero) = (g.unary(UnaryOp::Abs, largest)?, g.scalar_like(x, 0));
    let shift = g.select_equal(magnitude, f64::INFINITY, zero, largest)?;
    let shifted = g.sub(x, shift)?;
    let exp = g.unary(UnaryOp::Exp, shifted)?;
    let log = log_sum(g, exp, axes)?;
    g.add(log, shift)
}

fn arg_reduce(g: &mut Graph, node: &Node, extreme: Extreme) -> Result<Value> {
    let x = node.input(0)?;
    let axis = node.axis(0, g.rank(x))?;
    let index = if node.get_or("select_last_index", false)? {
        let backwards = g.flip(x, axis)?;
        let from_end = g.apply(Op::ArgReduce(extreme, axis), &[backwards])?;
        let last = g.scalar(DType::I64, g.shape(x)[axis] as f64 - 1.0);
        g.sub(last, from_end)?
    } else {
        g.apply(Op::ArgReduce(extreme, axis), &[x])?
    };
    keep_dims(g, node, index, &[axis])
}

fn cum_sum(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let (axis, reverse) = (axis(node.integer(1)?, g.rank(x))?, node.get_or("reverse", false)?);
    let orient = |g: &mut Graph, x| if reverse { g.flip(x, axis) } else { Ok(x) };
    let mut y = orient(g, x)?;
    if node.get_or("exclusive", false)? {
        y = g.pad_zeros(y, |other| [usize::from(other == axis), 0])?;
        y = g.narrow(y, axis, 0..g.shape(x)[axis])?;
    }
    let y = g.apply(Op::CumSum(axis), &[y])?;
    orient(g, y)
}

/// A running fold of the first input, computed as `T`. It goes in order, since a tree of products could overflow
/// where they do not, and so it runs on the host.
fn running<T: Element>(call: &Call, axis: i64, identity: T, fold: fn(T, T) -> T) -> Result<Vec<Datum>> {
    let x = call.numbers(0)?;
    let [_, len, inner] = around(x.shape(), self::axis(axis, x.shape().len())?);
    let (exclusive, reverse) = (call.get_or("exclusive", false)?, call.get_or("reverse", false)?);
    let mut y = cast(x, T::DTYPE)?.into_owned();
    let mut totals = Vec::new();
    for block in y.as_mut_slice::<T>()?.chunks_mut((len * inner).max(1)) {
        totals.clear();
        totals.resize(inner, identity);
        for step in (0..len).map(|step| if reverse { len - 1 - step } else { step }) {
            for (element, total) in block[step * inner..].iter_mut().zip(&mut totals) {
                let before = std::mem::replace(total, fold(*total, *element));
                *element = if exclusive { before } else { *total };
            }
        }
    }
    result_as(y, x.dtype())
}

fn cum_prod(call: &Call) -> Result<Vec<Datum>> {
    match call.numbers(0)?.dtype().is_float() {
        true => running(call, call.integer(1)?, 1.0, |a: f64, b| a * b),
        false => running(call, call.integer(1)?, 1, i64::wrapping_mul),
    }
}

fn log_cum_sum_exp(call: &Call) -> Result<Vec<Datum>> {
    running(call, call.get_or("axis", 0)?, f64::NEG_INFINITY, |a, b| {
        // Equal infinities have no difference.
        let gap = if a == b { 0.0 } else { (a - b).abs() };
        a.max(b) + (-gap).exp().ln_1p()
    })
}

fn top_k(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let axis = node.axis(-1, g.rank(x))?;
    let (k, size) = (node.get("k")?.map_or_else(|| node.integer(1), Ok)?, g.shape(x)[axis]);
    ensure!((0..=size as i64).contains(&k), "cannot take {k} of {size} elements");
    let first = if node.get_or("largest", true)? { Extreme::Max } else { Extreme::Min };
    let order = g.apply(Op::ArgSort(first, axis), &[x])?;
    let indices = g.narrow(order, axis, 0..k as usize)?;
    Ok(vec![g.apply(Op::GatherElements(axis), &[x, indices])?, indices])
}
