//! Operators that work on each lane of a tensor: the elements that differ only along some axes.

use std::cmp::Ordering;

use ingot_graph::{BinaryOp, Extreme, ReduceOp, Result};
use ingot_tensor::{DType, Layout, TensorView, TensorViewMut};

use crate::access::{Reader, Writer, try_collect};
use crate::number::Number;

/// Visits each lane's number and layout, in row-major order.
fn for_each_lane(shape: &[usize], axes: &[usize], mut visit: impl FnMut(usize, &Layout)) {
    let mut starts = Layout::dense(shape);
    let mut lane = starts.permute(axes);
    axes.iter().for_each(|&axis| starts.shape[axis] = 1);
    for (number, start) in starts.offsets().enumerate() {
        lane.offset = start;
        visit(number, &lane);
    }
}

/// Folds values of `dtype` into one.
pub fn fold<N: Number>(op: ReduceOp, dtype: DType, values: impl ExactSizeIterator<Item = N>) -> N {
    let count = N::from_count(values.len());
    let (step, start) = match op {
        ReduceOp::Sum | ReduceOp::Mean => (BinaryOp::Add, N::ZERO),
        ReduceOp::Product => (BinaryOp::Mul, N::from_count(1)),
        ReduceOp::Max => (BinaryOp::Max, N::worst(dtype, Extreme::Max)),
        ReduceOp::Min => (BinaryOp::Min, N::worst(dtype, Extreme::Min)),
    };
    let total = values.fold(start, |total, value| total.binary(step, value));
    if op == ReduceOp::Mean { total.binary(BinaryOp::Div, count) } else { total }
}

/// What turns each score of a lane into its weight.
pub struct Softmax {
    largest: f64,
    total: f64,
}

impl Softmax {
    pub fn over(scores: impl ExactSizeIterator<Item = f64> + Clone) -> Self {
        let largest = fold(ReduceOp::Max, DType::F64, scores.clone());
        Self { largest, total: scores.map(|score| (score - largest).exp()).sum() }
    }

    pub fn weight(&self, score: f64) -> f64 {
        (score - self.largest).exp() / self.total
    }
}

pub fn reduce<N: Number>(op: ReduceOp, axes: &[usize], x: TensorView<'_>, mut result: TensorViewMut<'_>) {
    let (reader, mut result) = (Reader::<N>::new(x), Writer::new(&mut result));
    for_each_lane(x.shape(), axes, |number, lane| {
        result.set(number, fold(op, x.dtype(), lane.offsets().map(|at| reader.get(at))));
    });
}

pub fn arg_reduce<N: Number>(
    extreme: Extreme,
    axis: usize,
    x: TensorView<'_>,
    mut result: TensorViewMut<'_>,
) {
    let (reader, mut result) = (Reader::<N>::new(x), Writer::new(&mut result));
    for_each_lane(x.shape(), &[axis], |number, lane| {
        let values = lane.offsets().map(|at| reader.get(at)).enumerate();
        let best = values.min_by(|&(_, a), &(_, b)| b.is_nan().cmp(&a.is_nan()).then(order(extreme, a, b)));
        result.set(number, best.map_or(0, |(index, _)| i128::from_count(index)));
    });
}

pub fn arg_sort<N: Number>(
    first: Extreme,
    axis: usize,
    x: TensorView<'_>,
    mut result: TensorViewMut<'_>,
) -> Result<()> {
    let (reader, mut result) = (Reader::<N>::new(x), Writer::new(&mut result));
    let mut sorted = try_collect((0..x.shape()[axis]).map(|index| (index, N::ZERO)))?;
    for_each_lane(x.shape(), &[axis], |_, lane| {
        sorted.clear();
        sorted.extend(lane.offsets().map(|at| reader.get(at)).enumerate());
        sorted.sort_by(|&(_, a), &(_, b)| order(first, a, b));
        lane.offsets().zip(&sorted).for_each(|(at, &(index, _))| result.set(at, i128::from_count(index)));
    });
    Ok(())
}

/// The total order that starts at an extreme, with NaN as the largest value.
fn order<N: Number>(first: Extreme, a: N, b: N) -> Ordering {
    let ascending = a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
    if first == Extreme::Min { ascending } else { ascending.reverse() }
}

pub fn cum_sum<N: Number>(axis: usize, x: TensorView<'_>, mut result: TensorViewMut<'_>) {
    let (reader, mut result) = (Reader::<N>::new(x), Writer::new(&mut result));
    for_each_lane(x.shape(), &[axis], |_, lane| {
        let mut total = N::ZERO;
        for at in lane.offsets() {
            total = total.binary(BinaryOp::Add, reader.get(at));
            result.set(at, total);
        }
    });
}

pub fn softmax(axis: usize, x: TensorView<'_>, mut result: TensorViewMut<'_>) {
    let (reader, mut result) = (Reader::new(x), Writer::new(&mut result));
    for_each_lane(x.shape(), &[axis], |_, lane| {
        let softmax = Softmax::over(lane.offsets().map(|at| reader.get(at)));
        lane.offsets().for_each(|at| result.set(at, softmax.weight(reader.get(at))));
    });
}

pub fn normalize(
    axes: &[usize],
    epsilon: f64,
    centre: bool,
    x: TensorView<'_>,
    mut result: TensorViewMut<'_>,
) {
    let (reader, mut result) = (Reader::<f64>::new(x), Writer::new(&mut result));
    for_each_lane(x.shape(), axes, |_, lane| {
        let values = lane.offsets().map(|at| reader.get(at));
        let mean = if centre { fold(ReduceOp::Mean, DType::F64, values.clone()) } else { 0.0 };
        let variance = fold(ReduceOp::Mean, DType::F64, values.map(|value| (value - mean).powi(2)));
        let deviation = (variance + epsilon).sqrt();
        lane.offsets().for_each(|at| result.set(at, (reader.get(at) - mean) / deviation));
    });
}
