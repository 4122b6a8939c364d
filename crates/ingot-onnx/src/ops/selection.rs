//! Operators whose result's size depends on data.

use std::sync::Arc;

use ingot_graph::{Datum, Op, Result, ensure};
use ingot_tensor::{DType, Tensor, allowance};

use super::arrays::{apply, sort_key, zeros};
use super::node::axis;
use super::strings::Numbered;
use super::{Call, Operator, host};

pub const OPERATORS: &[Operator] = &[
    host("Compress", 2, compress).with("axis"),
    host("NonZero", 1, non_zero),
    host("Unique", 1, unique).with("axis sorted"),
];

/// The first input as numbers, and the axis to select along. With none given, the input is flattened.
fn slices(call: &Call, table: &Numbered) -> Result<(Arc<Tensor>, usize)> {
    let x = table.numbers(call.datum(0)?)?;
    match call.get("axis")? {
        Some(listed) => axis(listed, x.shape().len()).map(|axis| (x, axis)),
        None => Ok((apply(Op::Reshape([x.shape().elements()].into()), &[&x])?.into(), 0)),
    }
}

fn integers(values: impl IntoIterator<Item = usize>) -> Tensor {
    Tensor::vector(&values.into_iter().map(|value| value as i64).collect::<Vec<_>>())
}

fn compress(call: &Call) -> Result<Vec<Datum>> {
    let (table, condition) = (Numbered::new(call), call.numbers(1)?);
    ensure!(condition.shape().len() == 1, "the condition must be a vector, not {}", condition.shape());
    let (x, axis) = slices(call, &table)?;
    let y = apply(Op::Gather(axis), &[&x, &integers(positions_of_non_zeros(condition))])?;
    Ok(vec![table.like(call.datum(0)?, y)?])
}

fn unique(call: &Call) -> Result<Vec<Datum>> {
    let table = Numbered::new(call);
    let (x, axis) = slices(call, &table)?;
    let len = x.shape()[axis];
    ensure!(len == 0 || x.shape().elements() > 0, "the slices of {} along axis {axis} are empty", x.shape());
    // A key for each element; for each slice, its entries in the two lists below and in the three results.
    allowance::draw_for::<u64>(x.shape().elements())?;
    allowance::draw_for::<[usize; 9]>(len)?;
    let order = [axis].into_iter().chain((0..x.shape().len()).filter(|&other| other != axis));
    let keys = sort_keys(&apply(Op::Transpose(order.collect()), &[&x])?)?;
    let mut slices: Vec<_> = keys.chunks(keys.len().checked_div(len).unwrap_or(1)).zip(0..).collect();
    slices.sort_unstable();
    let mut groups: Vec<_> = slices.chunk_by(|a, b| a.0 == b.0).collect();
    if !call.get_or("sorted", true)? {
        groups.sort_unstable_by_key(|group| group[0].1);
    }
    let mut inverse = vec![0; len];
    for (number, group) in groups.iter().enumerate() {
        group.iter().for_each(|&(_, index)| inverse[index] = number);
    }
    let firsts = integers(groups.iter().map(|group| group[0].1));
    let counts = integers(groups.iter().map(|group| group.len()));
    let y = table.like(call.datum(0)?, apply(Op::Gather(axis), &[&x, &firsts])?)?;
    Ok(vec![y, firsts.into(), integers(inverse).into(), counts.into()])
}

/// Numbers that sort as the elements do.
fn sort_keys(x: &Tensor) -> Result<Vec<u64>> {
    Ok(match x.dtype() {
        DType::U64 => x.as_slice()?.to_vec(),
        DType::I64 => x.as_slice::<i64>()?.iter().map(|value| value.abs_diff(i64::MIN)).collect(),
        _ => x.view().to_f64().map(sort_key).collect(),
    })
}

fn positions_of_non_zeros(x: &Tensor) -> impl Iterator<Item = usize> {
    x.view().to_f64().enumerate().filter(|&(_, value)| value != 0.0).map(|(at, _)| at)
}

fn non_zero(call: &Call) -> Result<Vec<Datum>> {
    let x = call.numbers(0)?;
    let count = positions_of_non_zeros(x).count();
    let mut result = zeros(DType::I64, [x.shape().len(), count])?;
    let indices = result.as_mut_slice::<i64>()?;
    for (column, mut at) in positions_of_non_zeros(x).enumerate() {
        for (axis, &size) in x.shape().iter().enumerate().rev() {
            indices[axis * count + column] = (at % size) as i64;
            at /= size;
        }
    }
    Ok(vec![result.into()])
}
