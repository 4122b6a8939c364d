//! Whole-tensor steps that host functions share.

use std::borrow::Cow;

use ingot_graph::{Datum, Op, Result};
use ingot_tensor::{DType, Shape, Tensor, TensorType};

/// A core operator applied at once.
pub fn apply(op: Op, operands: &[&Tensor]) -> Result<Tensor> {
    let types: Vec<_> = operands.iter().map(|operand| operand.ty()).collect();
    let views: Vec<_> = operands.iter().map(|operand| operand.view()).collect();
    let mut result = Tensor::zeros(op.infer(&types)?)?;
    ingot_reference::evaluate(&op, &views, result.view_mut())?;
    Ok(result)
}

pub fn cast(x: &Tensor, dtype: DType) -> Result<Cow<'_, Tensor>> {
    if x.dtype() == dtype { Ok(Cow::Borrowed(x)) } else { apply(Op::Cast(dtype), &[x]).map(Cow::Owned) }
}

pub fn zeros(dtype: DType, shape: impl Into<Shape>) -> Result<Tensor> {
    Ok(Tensor::zeros(TensorType::new(dtype, shape))?)
}

/// A host function's only result, in the type that it must have.
pub fn result_as(y: Tensor, dtype: DType) -> Result<Vec<Datum>> {
    Ok(vec![if y.dtype() == dtype { y } else { apply(Op::Cast(dtype), &[&y])? }.into()])
}

/// The number of elements before, along and after an axis.
pub fn around(shape: &[usize], axis: usize) -> [usize; 3] {
    [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()]
}

/// A number that sorts as `value` does. The zeros are equal, and so are all NaNs, which come last.
pub fn sort_key(value: f64) -> u64 {
    match (value + 0.0).to_bits() {
        _ if value.is_nan() => u64::MAX,
        bits if value < 0.0 => !bits,
        bits => bits | 1 << 63,
    }
}
