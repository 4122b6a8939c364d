//! Resampling of one axis by gathers, for what the core's operator does not do: wider kernels and crops.

use ingot_graph::{BinaryOp, Graph, Interpolation, Op, ReduceOp, Result, Rounding, UnaryOp, Value};
use ingot_tensor::{DType, Shape};

use super::interpolation;
use crate::ops::{Compose, Node};

/// An element's weight as a function of its distance.
#[derive(Clone, Copy)]
pub enum Kernel {
    Linear,
    /// Keys' kernel, with this slope at 1.
    Cubic(f64),
}

impl Kernel {
    /// The distance from which the weight is 0.
    pub fn radius(self) -> i32 {
        match self {
            Self::Linear => 1,
            Self::Cubic(_) => 2,
        }
    }

    pub fn weight(self, g: &mut Graph, distance: Value) -> Result<Value> {
        let distance = g.unary(UnaryOp::Abs, distance)?;
        let near = g.with_scalar(BinaryOp::Min, distance, 1)?;
        let Self::Cubic(a) = self else { return g.scale_and_shift(near, -1.0, 1.0) };
        // Each piece is 0 at the ends of the other's range: (x − 1)((a + 2)x² − x − 1), and a(x − 1)(x − 2)².
        let slope = g.scale_and_shift(near, a + 2.0, -1.0)?;
        let curve = g.mul(slope, near)?;
        let (curve, to_one) = (g.scale_and_shift(curve, 1.0, -1.0)?, g.scale_and_shift(near, 1.0, -1.0)?);
        let inner = g.mul(curve, to_one)?;
        let far = g.clamp(distance, 1.0, 2.0)?;
        let (slope, to_two) = (g.scale_and_shift(far, a, -a)?, g.scale_and_shift(far, 1.0, -2.0)?);
        let square = g.mul(to_two, to_two)?;
        let outer = g.mul(slope, square)?;
        g.add(inner, outer)
    }
}

/// `x` read at the float64 `positions [size]` of an axis, by a kernel that is `stretch` times its usual width.
pub fn filter(
    g: &mut Graph,
    node: &Node,
    x: Value,
    axis: usize,
    positions: Value,
    stretch: f64,
) -> Result<Value> {
    let last = g.shape(x)[axis] as f64 - 1.0;
    let gather = |g: &mut Graph, elements| {
        let elements = g.clamp(elements, 0.0, last)?;
        let indices = g.cast(elements, DType::I64)?;
        g.apply(Op::Gather(axis), &[x, indices])
    };
    let kernel = match interpolation(node)? {
        Interpolation::Nearest(rounding) => {
            let elements = nearest(g, positions, rounding)?;
            return gather(g, elements);
        }
        Interpolation::Linear => Kernel::Linear,
        Interpolation::Cubic { coefficient, .. } => Kernel::Cubic(coefficient.0.into()),
    };
    let reach = (f64::from(kernel.radius()) * stretch).ceil();
    let steps = g.positions(&[(2.0 * reach) as usize], 0)?;
    let steps = g.cast(steps, DType::F64)?;
    let steps = g.scale_and_shift(steps, 1.0, 1.0 - reach)?;
    let positions = g.merge_axes(positions, 1..1)?;
    let below = g.unary(UnaryOp::Floor, positions)?;
    let elements = g.add(below, steps)?;

    let distances = g.sub(elements, positions)?;
    let distances = g.with_scalar(BinaryOp::Div, distances, stretch)?;
    let mut weights = kernel.weight(g, distances)?;
    if node.get_or("exclude_outside", false)? {
        let (is_inside, zero) = (g.is_between(elements, 0.0, last)?, g.scalar_like(weights, 0));
        weights = g.select(is_inside, weights, zero)?;
    }
    let totals = g.reduce(ReduceOp::Sum, weights, &[1])?;
    let weights = g.div(weights, totals)?;
    let weights = g.cast(weights, g.dtype(x))?;
    let weights = along(g, weights, g.rank(x) - 1 - axis)?;

    // An element without weight adds nothing, even if it is infinite.
    let (values, zero) = (gather(g, elements)?, g.scalar_like(x, 0));
    let terms = g.mul(values, weights)?;
    let terms = g.select_equal(weights, 0.0, zero, terms)?;
    let sums = g.reduce(ReduceOp::Sum, terms, &[axis + 1])?;
    g.squeeze(sums, &[axis + 1])
}

/// `table` with so many trailing axes of size 1.
pub fn along(g: &mut Graph, table: Value, trailing: usize) -> Result<Value> {
    g.reshape(table, Shape::from([&g.shape(table)[..], &vec![1; trailing]].concat()))
}

fn nearest(g: &mut Graph, positions: Value, rounding: Rounding) -> Result<Value> {
    let (shift, round) = match rounding {
        Rounding::HalfDown => (-0.5, UnaryOp::Ceil),
        Rounding::HalfUp => (0.5, UnaryOp::Floor),
        Rounding::Down => (0.0, UnaryOp::Floor),
        Rounding::Up => (0.0, UnaryOp::Ceil),
    };
    let shifted = g.scale_and_shift(positions, 1.0, shift)?;
    g.unary(round, shifted)
}
