use ingot_graph::{Op, Result};
use ingot_tensor::{DType, Tensor};

pub const NAN: f64 = f64::NAN;
pub const INF: f64 = f64::INFINITY;

/// The result starts as garbage, so an element that is not written shows.
pub fn try_apply(op: &Op, operands: &[&Tensor]) -> Result<Tensor> {
    let mut result = Tensor::zeros(op.infer(&operands.iter().map(|x| x.ty()).collect::<Vec<_>>())?)?;
    result.bytes_mut().fill(0x5a);
    ingot_reference::evaluate(op, &operands.iter().map(|x| x.view()).collect::<Vec<_>>(), result.view_mut())?;
    Ok(result)
}

pub fn apply(op: Op, operands: &[&Tensor]) -> Tensor {
    try_apply(&op, operands).unwrap()
}

pub fn cast(x: &Tensor, dtype: DType) -> Tensor {
    apply(Op::Cast(dtype), &[x])
}

pub fn floats(shape: &[usize], values: &[f64]) -> Tensor {
    Tensor::new(shape, &values.iter().map(|&value| value as f32).collect::<Vec<_>>()).unwrap()
}

/// `(np.arange(n) * 7 % 11 - 5).reshape(shape)`.
pub fn sample(shape: &[usize]) -> Tensor {
    let values: Vec<_> =
        (0..shape.iter().product()).map(|index: usize| (index * 7 % 11) as f64 - 5.0).collect();
    floats(shape, &values)
}

/// Checks the shape, and the values to float32's precision.
#[track_caller]
pub fn check(op: Op, operands: &[&Tensor], expected: Tensor) {
    let got = try_apply(&op, operands).unwrap();
    assert_eq!(got.shape(), expected.shape(), "{op}");
    for (index, (got, expected)) in got.view().to_f64().zip(expected.view().to_f64()).enumerate() {
        let close = expected.is_finite() && (got - expected).abs() <= 3e-7 * expected.abs();
        let same = got == expected || (got.is_nan() && expected.is_nan());
        assert!(close || same, "{op}: element {index} is {got}, not {expected}");
    }
}
