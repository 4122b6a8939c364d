//! Tensors made from a few numbers, or from positions.

use ingot_graph::{BinaryOp, CompareOp, Constant, Graph, Op, Result, Value, ensure};
use ingot_tensor::{DType, Tensor};

use super::node::sizes;
use super::strings::{moved, moved_from};
use super::{Compose, Lowering, Node, Operator, op, row};

pub const OPERATORS: &[Operator] = &[
    row("Constant", 0, Lowering::Constant)
        .with("value value_float value_floats value_int value_ints value_string value_strings"),
    op("ConstantOfShape", 1, constant_of_shape).with("value").decided_by(&[0]),
    op("EyeLike", 1, eye_like).with("dtype k"),
    op("OneHot", 3, one_hot).with("axis").decided_by(&[1]).or_on_host(|call| moved_from(call, 2)),
    // Elements are computed from their index, in float32 at least, whatever `stash_type` allows.
    op("Range", 3, range).with("stash_type").decided_by(&[0, 1, 2]).widened(),
    op("Trilu", 2, trilu).with("upper").or_on_host(moved),
];

fn constant_of_shape(g: &mut Graph, node: &Node) -> Result<Value> {
    let value =
        node.get::<&Constant>("value")?.cloned().unwrap_or_else(|| Constant::literal(Tensor::scalar(0f32)));
    let value = g.constant(value);
    let value = g.reshape(value, [])?;
    g.broadcast(value, &sizes(&node.list(0, "shape")?, "the shape")?)
}

fn range(g: &mut Graph, node: &Node) -> Result<Value> {
    let (start, delta) = (g.reshape(node.input(0)?, [])?, g.reshape(node.input(2)?, [])?);
    ensure!(node.number(2)? != 0.0, "the step is 0");
    let count = if g.dtype(start).is_integer() {
        let [start, limit, delta] = [node.integer(0)?, node.integer(1)?, node.integer(2)?].map(i128::from);
        (((limit - start) * delta.signum()).max(0) as u128).div_ceil(delta.unsigned_abs()) as f64
    } else {
        ((node.number(1)? - node.number(0)?) / node.number(2)?).ceil()
    };
    ensure!(count < f64::INFINITY, "the range has no end");
    let steps = g.apply(Op::Iota(count as usize), &[])?;
    let steps = g.cast(steps, g.dtype(start))?;
    let offsets = g.mul(steps, delta)?;
    g.add(offsets, start)
}

/// For the last two axes of `x`, how far each element is to the right of the main diagonal.
fn diagonals(g: &mut Graph, x: Value) -> Result<Value> {
    let shape = g.shape(x).clone();
    ensure!(shape.len() >= 2, "{shape} is no matrix");
    let (rows, columns) = (g.positions(&shape, shape.len() - 2)?, g.positions(&shape, shape.len() - 1)?);
    g.sub(columns, rows)
}

fn eye_like(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    ensure!(g.rank(x) == 2, "{} is no matrix", g.shape(x));
    let (diagonals, k) = (diagonals(g, x)?, g.literal(Tensor::scalar(node.get_or("k", 0_i64)?)));
    let eye = g.compare(CompareOp::Equal, diagonals, k)?;
    g.cast(eye, node.dtype("dtype")?.unwrap_or(g.dtype(x)))
}

fn trilu(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let diagonals = diagonals(g, x)?;
    let k = match node.optional(1) {
        Some(k) => g.reshape(k, [])?,
        None => g.scalar(DType::I64, 0.0),
    };
    let (low, high) = if node.get_or("upper", true)? { (k, diagonals) } else { (diagonals, k) };
    let (is_kept, zero) = (g.compare(CompareOp::LessOrEqual, low, high)?, g.scalar_like(x, 0));
    g.select(is_kept, x, zero)
}

fn one_hot(g: &mut Graph, node: &Node) -> Result<Value> {
    let (indices, depth, values) = (node.input(0)?, node.number(1)?.trunc(), node.input(2)?);
    ensure!(depth >= 0.0, "the depth cannot be {depth}");
    ensure!(g.shape(values)[..] == [2], "the values must be [off, on], not {}", g.ty(values));
    let axis = node.axis(-1, g.rank(indices) + 1)?;
    let indices = g.cast(indices, DType::I64)?;
    let indices = g.merge_axes(indices, axis..axis)?;
    let classes = g.positions(&g.shape(indices).with_dim(axis, depth as usize), axis)?;
    let from_end = g.with_scalar(BinaryOp::Sub, classes, depth)?;
    let matches =
        (g.compare(CompareOp::Equal, indices, classes)?, g.compare(CompareOp::Equal, indices, from_end)?);
    let is_hot = g.binary(BinaryOp::Or, matches.0, matches.1)?;
    let (off, on) = (g.narrow(values, 0, 0..1)?, g.narrow(values, 0, 1..2)?);
    g.select(is_hot, on, off)
}
